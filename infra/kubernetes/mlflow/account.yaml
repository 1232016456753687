# The pipeline's pods run as this account: cluster.service_account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: whosaid
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: whosaid-tasks
rules:
  # Argo reports each task's result.
  - {apiGroups: [argoproj.io], resources: [workflowtaskresults], verbs: [create, patch]}
  # KFP's driver and launcher read where artifacts go, and the keys to it.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kfp-launcher], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [whosaid, mlpipeline-minio-artifact], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: whosaid-tasks
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: whosaid-tasks}
subjects:
  - {kind: ServiceAccount, name: whosaid}
