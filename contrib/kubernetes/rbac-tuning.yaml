# Add this to rbac.yaml for sweeps with [kubernetes.tuning]. Whoever can create a Tuned can run
# code as root on the nodes. Change each `bench` to the daemon's namespace.
#   kubectl apply --filename rbac-tuning.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sweepd-tuning
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sweepd-tuning-bench
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sweepd-tuning}
subjects:
  - {kind: ServiceAccount, name: sweepd, namespace: bench}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sweepd-tuning
  namespace: openshift-cluster-node-tuning-operator
rules:
  - apiGroups: [tuned.openshift.io]
    resources: [tuneds]
    verbs: [create, get, delete]
  - apiGroups: [tuned.openshift.io]
    resources: [profiles]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sweepd-tuning-bench
  namespace: openshift-cluster-node-tuning-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sweepd-tuning}
subjects:
  - {kind: ServiceAccount, name: sweepd, namespace: bench}
