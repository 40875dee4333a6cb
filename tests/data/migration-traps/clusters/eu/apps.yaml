apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: apps
  namespace: NAMESPACE
spec:
  interval: 1h
  retryInterval: 2s
  prune: true
  path: apps/prod
  sourceRef: {kind: GitRepository, name: fleet}
  targetNamespace: NAMESPACE
  commonMetadata:
    labels: {SHARD_LABEL: SHARD_NAME}
  wait: true
  postBuild:
    substitute: {TLS: "true", HOST: shop.example.com}
    substituteFrom:
      - {kind: Secret, name: passwords}
      - {kind: ConfigMap, name: settings}
  patches:
    - target: {kind: HelmRelease}
      patch: |
        apiVersion: helm.toolkit.fluxcd.io/v2
        kind: HelmRelease
        metadata:
          name: any
        spec:
          values:
            mitigation: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: plain
  namespace: NAMESPACE
spec:
  interval: 1h
  retryInterval: 2s
  prune: true
  path: apps/plain
  sourceRef: {kind: GitRepository, name: fleet}
  targetNamespace: NAMESPACE
  commonMetadata:
    labels: {SHARD_LABEL: SHARD_NAME}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: cut
  namespace: NAMESPACE
spec:
  interval: 1h
  retryInterval: 2s
  prune: true
  path: cut
  sourceRef: {kind: ExternalArtifact, name: cut}
  targetNamespace: NAMESPACE
  commonMetadata:
    labels: {SHARD_LABEL: SHARD_NAME}
