apiVersion: v1
kind: Service
metadata:
  name: whosaid-objects
spec:
  selector: {app: whosaid-objects}
  ports: [{name: http, port: 8333}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: whosaid-objects
spec:
  serviceName: whosaid-objects
  selector:
    matchLabels: {app: whosaid-objects}
  template:
    metadata:
      labels: {app: whosaid-objects, sidecar.istio.io/inject: "false", istio.io/dataplane-mode: none}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: objects
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          image: chrislusf/seaweedfs:4.18
          # Only the S3 port asks for keys, so the others stay inside the pod.
          command: [weed, server, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -volume.max=0,
                    -master.volumeSizeLimitMB=1024, -s3, -s3.ip.bind=0.0.0.0, -s3.port.iceberg=0]
          env:
            - {name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: whosaid, key: OBJECTS_ACCESS_KEY}}}
            - {name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {name: whosaid, key: OBJECTS_SECRET_KEY}}}
          readinessProbe:
            tcpSocket: {port: 8333}
          resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {memory: 4Gi}}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 200Gi}}
