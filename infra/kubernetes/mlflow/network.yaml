# MLflow has no login of its own, so only pods that carry the client label reach it. The pipeline's tasks do.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: whosaid-mlflow
spec:
  podSelector:
    matchLabels: {app: whosaid-mlflow}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 5000}]
      from:
        - podSelector: {matchLabels: {whosaid/mlflow-client: "true"}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: whosaid-objects
spec:
  podSelector:
    matchLabels: {app: whosaid-objects}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8333}]
      from:
        - podSelector: {matchLabels: {whosaid/mlflow-client: "true"}}
        - podSelector: {matchLabels: {app: whosaid-mlflow}}
        # Kubeflow's UI fetches the report itself, or through its proxy in a profile.
        - podSelector: {matchLabels: {app: ml-pipeline-ui}}
        - podSelector: {matchLabels: {app: ml-pipeline-ui-artifact}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: whosaid-postgres
spec:
  podSelector:
    matchLabels: {app: whosaid-postgres}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 5432}]
      from:
        - podSelector: {matchLabels: {app: whosaid-mlflow}}
