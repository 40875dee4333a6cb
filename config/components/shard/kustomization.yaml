# A second controller for objects labelled sharding.fluxcd.io/key=shard1. The first keeps those
# without the label. For another shard, copy shard1/, rename the shard in it, and add it to the resources.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - shard1
patches:
  - target:
      kind: Deployment
      labelSelector: app=valfold
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --watch-label-selector=!sharding.fluxcd.io/key
