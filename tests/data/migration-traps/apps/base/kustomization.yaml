resources:
  - web/release.yaml
  - worker/release.yaml
configurations: [names.yaml]
configMapGenerator:
  - name: worker-base
    files:
      - values.yaml=worker/base.yaml
  - name: web-script
    literals: [run=true]
