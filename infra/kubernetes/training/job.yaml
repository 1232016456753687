apiVersion: v1
kind: Service
metadata:
  name: whosaid-train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: whosaid-train}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: whosaid-train
spec:
  # For more workers, raise both counts and add each worker to TF_CONFIG.
  completions: 2
  parallelism: 2
  completionMode: Indexed
  backoffLimit: 8  # when one worker is lost the others fail too, and all go on from the checkpoint
  template:
    metadata:
      labels: {app: whosaid-train, whosaid/mlflow-client: "true", istio.io/dataplane-mode: none}
      annotations: {sidecar.istio.io/inject: "false"}
    spec:
      subdomain: whosaid-train
      restartPolicy: Never
      serviceAccountName: whosaid
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: whosaid-training
          command: [whosaid, train, /config/config.yaml]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          env:
            - name: INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
            - name: TF_CONFIG
              value: >-
                {"cluster": {"worker": ["whosaid-train-0.whosaid-train:2222", "whosaid-train-1.whosaid-train:2222"]},
                "task": {"type": "worker", "index": $(INDEX)}}
            - {name: AWS_ENDPOINT_URL, value: "http://whosaid-objects:8333"}
            - {name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: whosaid, key: OBJECTS_ACCESS_KEY}}}
            - {name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {name: whosaid, key: OBJECTS_SECRET_KEY}}}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: config, configMap: {name: whosaid-train}}
        - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
---
# TensorFlow's workers trust whoever connects.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: whosaid-train
spec:
  podSelector:
    matchLabels: {app: whosaid-train}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {matchLabels: {app: whosaid-train}}
