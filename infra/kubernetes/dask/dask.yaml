apiVersion: v1
kind: Service
metadata:
  name: whosaid-dask
spec:
  selector: {app: whosaid-dask, role: scheduler}
  ports: [{name: tcp, port: 8786}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: whosaid-dask-scheduler
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: whosaid-dask, role: scheduler}
  template:
    metadata:
      labels: {app: whosaid-dask, role: scheduler, sidecar.istio.io/inject: "false", istio.io/dataplane-mode: none}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          image: whosaid-beam
          command: [dask, scheduler, --port=8786, --no-dashboard]
          resources: {requests: {cpu: 500m, memory: 2Gi}, limits: {memory: 4Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: whosaid-dask-workers
spec:
  replicas: 4
  selector:
    matchLabels: {app: whosaid-dask, role: worker}
  template:
    metadata:
      labels:
        app: whosaid-dask
        role: worker
        whosaid/mlflow-client: "true"
        sidecar.istio.io/inject: "false"
        istio.io/dataplane-mode: none
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          image: whosaid-beam
          # 1 is all of the container's memory. Dask would share it out by the node's cores, which it takes for its own.
          command: [dask, worker, "tcp://whosaid-dask:8786", --nthreads=2, --memory-limit=1, --no-dashboard]
          env:
            - {name: AWS_ENDPOINT_URL, value: "http://whosaid-objects:8333"}
            - {name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: whosaid, key: OBJECTS_ACCESS_KEY}}}
            - {name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {name: whosaid, key: OBJECTS_SECRET_KEY}}}
          resources: {requests: {cpu: "2", memory: 8Gi}, limits: {memory: 8Gi}}
---
# Dask runs the code of whoever connects, so only its own pods and the pipeline's tasks may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: whosaid-dask
spec:
  podSelector:
    matchLabels: {app: whosaid-dask}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {matchLabels: {app: whosaid-dask}}
        - podSelector: {matchLabels: {whosaid/mlflow-client: "true"}}
