# Add this to rbac.yaml for sweeps with a `manifest`. Keep the kinds that you use.
#   kubectl apply --namespace bench --filename rbac-manifests.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sweepd-manifests
rules:
  # The companions of a job. They are patched to give them the job as their owner.
  - apiGroups: [""]
    resources: [services, pods, persistentvolumeclaims]
    verbs: [create, get, list, patch, delete, deletecollection]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [create, get, list, patch, delete, deletecollection]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [create, get, list, delete, deletecollection]
  - apiGroups: [kubeflow.org]
    resources: [mpijobs, pytorchjobs, tfjobs]
    verbs: [create, get, list, delete, deletecollection]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [create, get, list, delete, deletecollection]
  - apiGroups: [ripsaw.cloudbulldozer.io]
    resources: [benchmarks]
    verbs: [create, get, list, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sweepd-manifests
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sweepd-manifests}
subjects:
  - {kind: ServiceAccount, name: sweepd}
