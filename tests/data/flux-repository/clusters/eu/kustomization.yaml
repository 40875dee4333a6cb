resources: [root.yaml, settings.yaml, sources.yaml, ../kustomizations.yaml]
patches:
  - path: ../defaults.yaml
    target: {kind: Kustomization, name: plain}
