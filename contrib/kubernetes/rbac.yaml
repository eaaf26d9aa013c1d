# All that the daemon needs to run sweeps in one namespace:
#   kubectl apply --namespace bench --filename rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sweepd
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sweepd
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, delete, deletecollection]
  # A cancelled pod is given a deadline, which stops it and keeps its log.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete, deletecollection]
  # A pod on a dead node is marked as failed, so that its Job goes on.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # They carry the launcher and small inputs. OpenShift lets only those who may delete an object
  # give it an owner.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, get, patch, delete, deletecollection]
  # A full quota or a missing volume shows nowhere else.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sweepd
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sweepd}
subjects:
  - {kind: ServiceAccount, name: sweepd}
