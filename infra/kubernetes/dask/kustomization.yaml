# A Dask cluster for the work on pictures, in the namespace where the pipeline's pods run.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources: [dask.yaml]
images:
  - {name: whosaid-beam, newName: registry.example.org/team/whosaid-beam, newTag: set-me}
