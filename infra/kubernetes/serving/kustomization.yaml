# The champion behind KServe. Set the image and the model in service.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources: [service.yaml, access.yaml]
