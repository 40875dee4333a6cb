apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  DOMAIN: example.com
  ZONE: from-config-map
---
apiVersion: v1
kind: Secret
metadata: {name: settings}
stringData:
  PASSWORD: hunter2
---
apiVersion: v1
kind: ConfigMap
metadata: {name: facts}
data:
  values.yaml: |
    size: large
