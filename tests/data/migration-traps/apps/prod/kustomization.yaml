resources:
  - ../base
patchesStrategicMerge:
  - worker.yaml
patches:
  - path: web.yaml
  - target: {kind: HelmRelease, name: web}
    patch: |
      - {op: add, path: /spec/values/hosts/-, value: b.example.com}
  # For every release.
  - target: {kind: HelmRelease}
    patch: |
      apiVersion: helm.toolkit.fluxcd.io/v2
      kind: HelmRelease
      metadata:
        name: any
      spec:
        values:
          stage: prod
