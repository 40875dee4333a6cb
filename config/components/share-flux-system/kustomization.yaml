# Lets the stacks of every namespace read the Flux sources in flux-system, but no Secret or ConfigMap there.
# List it after the component shard, so that it reaches each Deployment.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: Deployment
      name: valfold.*
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --shared-source-namespaces=flux-system
