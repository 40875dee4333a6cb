nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - {kind: HelmRelease, path: spec/valuesFrom/name}
      - {kind: HelmRelease, path: spec/values/script/configMap}
