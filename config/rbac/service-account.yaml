apiVersion: v1
kind: ServiceAccount
metadata:
  name: valfold
  namespace: flux-system
  # The controller still needs its account while it stops; see ../webhook/rbac.yaml.
  annotations:
    kustomize.toolkit.fluxcd.io/prune: disabled
