# MLflow, PostgreSQL and object storage, in the namespace where the pipeline's pods run.
# They stay outside Istio's mesh, as the pipeline's pods do: Kubeflow's mesh denies whatever comes from outside it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources: [account.yaml, postgres.yaml, objects.yaml, mlflow.yaml, network.yaml]
images:
  - {name: whosaid-mlflow, newName: registry.example.org/team/whosaid-mlflow, newTag: set-me}
secretGenerator:
  - name: whosaid
    envs: [secrets.env]  # from infra/new-secrets; git ignores it
    options: {disableNameSuffixHash: true}  # pipelines name it in cluster.secrets
