# Tells KFP's launcher and its UI where s3://whosaid is. Kubeflow owns this ConfigMap, and `kubectl apply` would drop
# its other keys, so merge it:
#   kubectl -n NAMESPACE patch configmap kfp-launcher --type=merge --patch-file=infra/kubernetes/kfp-launcher.yaml
# If it has providers already, add this override to them instead.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kfp-launcher
data:
  providers: |
    s3:
      default:  # any other bucket
        forcePathStyle: false
        credentials: {fromEnv: true}
      overrides:
        - bucketName: whosaid
          endpoint: whosaid-objects:8333
          region: us-east-1
          disableSSL: true
          forcePathStyle: true
          credentials:
            fromEnv: false
            secretRef: {secretName: whosaid, accessKeyKey: OBJECTS_ACCESS_KEY, secretKeyKey: OBJECTS_SECRET_KEY}
