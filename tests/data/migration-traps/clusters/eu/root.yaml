apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: root
  namespace: NAMESPACE
spec:
  interval: 1h
  retryInterval: 2s
  prune: true
  path: clusters/eu
  sourceRef: {kind: GitRepository, name: fleet}
  targetNamespace: NAMESPACE
  commonMetadata:
    labels: {SHARD_LABEL: SHARD_NAME}
