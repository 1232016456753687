# Kubeflow's mesh denies by default. Its gateways check the caller's token, and Knative's activator passes a request on
# without the caller's identity, so the mesh must allow all and the network policy says from where.
# Without Istio, remove this first object.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: whosaid-serving
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: whosaid-serving}
  action: ALLOW
  rules: [{}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: whosaid-serving
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: whosaid-serving}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: knative-serving}}
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: istio-system}}
