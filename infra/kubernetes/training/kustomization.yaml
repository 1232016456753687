# `whosaid train` on two GPU nodes. Copy the pipeline's config here as config.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources: [job.yaml]
images:
  - {name: whosaid-training, newName: registry.example.org/team/whosaid-training, newTag: set-me}
configMapGenerator:
  - {name: whosaid-train, files: [config.yaml]}
