apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: valfold
  namespace: flux-system
spec:
  interval: 1h
  url: oci://registry.example.com/platform/valfold-manifests
  ref:
    tag: 0.2.0
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: valfold
  namespace: flux-system
spec:
  interval: 1h
  prune: true
  wait: true
  sourceRef:
    kind: OCIRepository
    name: valfold
  path: ./config/default
  components:
    - ../components/share-flux-system # lets stacks read the sources in flux-system
