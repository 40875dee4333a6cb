apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  DOMAIN: example.com
  ZONE: from-config-map
  values.yaml: |
    size: large
---
apiVersion: v1
kind: Secret
metadata: {name: settings}
stringData:
  PASSWORD: hunter2
