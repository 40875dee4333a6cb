resources:
- release.yaml
patches:
- path: patch.yaml
  target:
    kind: HelmRelease
