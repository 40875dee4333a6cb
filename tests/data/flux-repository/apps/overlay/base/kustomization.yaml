resources: [release.yaml]
configurations: [names.yaml]
configMapGenerator:
  - name: web
    files: [values.yaml]
    literals: [tag=v2]
