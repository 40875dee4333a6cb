apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: overlay, namespace: NAMESPACE}
spec:
  interval: 1h
  retryInterval: 2s
  prune: true
  path: ./apps/overlay/${ENVIRONMENT}
  sourceRef: {kind: GitRepository, name: fleet}
  targetNamespace: NAMESPACE
  components: [../component, ../absent]
  ignoreMissingComponents: true
  patches:
    - target: {kind: HelmRelease}
      patch: |
        - op: replace
          path: /spec/values/replicas
          value: 5
  postBuild:
    substitute:
      ZONE: ${ENVIRONMENT}-a
    substituteFrom:
      - {kind: ConfigMap, name: settings}
      - {kind: Secret, name: settings}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: plain, namespace: NAMESPACE}
spec:
  interval: 1h
  retryInterval: 2s
  prune: true
  path: ./apps/plain
  sourceRef: {kind: GitRepository, name: fleet}
  targetNamespace: NAMESPACE
  postBuild:
    substitute: {TLS: "true", PORT: "8080"}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: cut, namespace: NAMESPACE}
spec:
  interval: 1h
  retryInterval: 2s
  prune: true
  path: ./app
  sourceRef: {kind: ExternalArtifact, name: cut}
  targetNamespace: NAMESPACE
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: including, namespace: NAMESPACE}
spec:
  interval: 1h
  retryInterval: 2s
  prune: true
  path: ./apps/including
  sourceRef: {kind: GitRepository, name: combined}
  targetNamespace: NAMESPACE
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: stacked, namespace: NAMESPACE}
spec:
  interval: 1h
  retryInterval: 2s
  prune: true
  path: ./apps/stacked
  sourceRef: {kind: GitRepository, name: fleet}
  targetNamespace: NAMESPACE
  commonMetadata:
    labels: {SHARD_LABEL: SHARD_NAME}
