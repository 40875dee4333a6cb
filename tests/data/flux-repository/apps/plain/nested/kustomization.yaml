resources: [worker.yaml]
namePrefix: night-
commonAnnotations: {defaults: disabled, kustomize.toolkit.fluxcd.io/substitute: disabled}
replacements:
  - source: {kind: HelmRelease, fieldPath: spec.interval}
    targets: [{select: {kind: HelmRelease}, fieldPaths: [spec.values.every]}]
