apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: eyes
  labels:
    networking.kserve.io/visibility: cluster-local  # the server has no login
spec:
  predictor:
    labels: {app.kubernetes.io/name: whosaid-serving, whosaid/mlflow-client: "true"}
    minReplicas: 1  # a cold start fetches the model and loads TensorFlow
    automountServiceAccountToken: false
    containers:
      - name: kserve-container
        image: registry.example.org/team/whosaid-serving:set-me
        ports:
          - {containerPort: 8080, protocol: TCP}
        env:
          - {name: PROTOCOL, value: v2}
          - {name: MLSERVER_MODEL_NAME, value: eyes}  # as the InferenceService is named
          # With a number, every replica serves one version, and changing it rolls them over. @champion also works.
          - {name: MLSERVER_MODEL_URI, value: "models:/eyes/1"}
          - {name: MLFLOW_TRACKING_URI, value: "http://whosaid-mlflow:5000"}
          - {name: WHOSAID_MAX_PIXELS, value: "25000000"}
        readinessProbe:
          httpGet: {path: /v2/models/eyes/ready, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests: {cpu: "1", memory: 3Gi}
          limits: {cpu: "2", memory: 3Gi}
        securityContext:
          runAsNonRoot: true
          runAsUser: 10001
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
