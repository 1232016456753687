apiVersion: v1
kind: Service
metadata:
  name: whosaid-mlflow
spec:
  selector: {app: whosaid-mlflow}
  ports: [{name: http, port: 5000}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: whosaid-mlflow
spec:
  strategy: {type: Recreate}  # a newer server upgrades the database, which the older one must not be using
  selector:
    matchLabels: {app: whosaid-mlflow}
  template:
    metadata:
      labels: {app: whosaid-mlflow, sidecar.istio.io/inject: "false", istio.io/dataplane-mode: none}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mlflow
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          image: whosaid-mlflow
          # MLflow answers 403 to any other Host header. The last two are for kubectl port-forward.
          args:
            - --host=0.0.0.0
            - --port=5000
            - --allowed-hosts=whosaid-mlflow:5000,whosaid-mlflow.*,localhost:5000,127.0.0.1:5000
          env:
            - {name: PGHOST, value: whosaid-postgres}
            - {name: PGUSER, value: mlflow}
            - {name: PGDATABASE, value: mlflow}
            - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: whosaid, key: DATABASE_PASSWORD}}}
            - {name: ARTIFACTS, value: "s3://whosaid/mlflow"}
            - {name: CREATE_BUCKET, value: "true"}
            - {name: EXPIRE_AFTER_DAYS, value: ""}  # of runs' artifacts and cached fits; empty keeps them
            - {name: AWS_ENDPOINT_URL, value: "http://whosaid-objects:8333"}
            - {name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: whosaid, key: OBJECTS_ACCESS_KEY}}}
            - {name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {name: whosaid, key: OBJECTS_SECRET_KEY}}}
          readinessProbe:
            httpGet: {path: /health, port: 5000}
          resources: {requests: {cpu: 500m, memory: 2Gi}, limits: {memory: 4Gi}}
