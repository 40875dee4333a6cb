resources: [../base]
patches:
  - path: release.yaml
  - target: {kind: HelmRelease}
    patch: |
      - op: add
        path: /spec/values/ports/1
        value: 8443
