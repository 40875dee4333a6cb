apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../config/default
components:
  - ../../config/components/share-flux-system # lets stacks read the sources in flux-system
  - ../../config/components/monitoring # needs the Prometheus Operator's CRDs
images:
  - name: valfold
    newName: registry.example.com/platform/valfold
    newTag: 0.2.0
