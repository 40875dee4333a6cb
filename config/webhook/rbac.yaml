# Flux and Helm delete roles without waiting for the Pods to stop. This one outlives an uninstall,
# so that the controller can see that its webhook is gone, and resume every paused release.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: valfold-webhook
  annotations:
    kustomize.toolkit.fluxcd.io/prune: disabled
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [valfold-webhook]
    verbs: [get, list, watch, patch]
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: valfold-webhook
  annotations:
    kustomize.toolkit.fluxcd.io/prune: disabled
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: valfold-webhook
subjects:
  - kind: ServiceAccount
    name: valfold
    namespace: flux-system
---
# A dry run of this HelmRelease shows whether the API server reaches the webhook.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: valfold-webhook
  namespace: flux-system
rules:
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    resourceNames: [valfold-webhook]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: valfold-webhook
  namespace: flux-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: valfold-webhook
subjects:
  - kind: ServiceAccount
    name: valfold
    namespace: flux-system
