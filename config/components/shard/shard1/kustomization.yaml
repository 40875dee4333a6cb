apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../controller
components:
  - ../../../webhook
nameSuffix: -shard1
labels:
  - pairs:
      app: valfold-shard1
    includeSelectors: true
patches:
  - target:
      kind: Deployment
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --watch-label-selector=sharding.fluxcd.io/key=shard1
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --webhook-name=valfold-webhook-shard1
  - target:
      kind: ClusterRole|Role
    patch: |
      - op: replace
        path: /rules/0/resourceNames
        value: [valfold-webhook-shard1]
