# MLflow and the served champion in a multi-user Kubeflow, whose runs live in a profile's namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow-user-example-com  # your profile
resources: [../mlflow, ../serving]
