apiVersion: v1
kind: Secret
metadata:
  name: worker-values
stringData: {token: abc, more.yaml: "threads: 4"}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: worker
spec:
  interval: 1h
  chart:
    spec: {chart: app, version: 1.0.0, sourceRef: {kind: HelmRepository, name: charts}}
  valuesFrom:
    - kind: Secret
      name: worker-values
      valuesKey: token
      targetPath: auth.token
    # What the team tunes.
    - kind: ConfigMap
      name: worker-base
    - kind: Secret
      name: worker-values
      valuesKey: more.yaml
  values:
    auth:
      token: unset
    replicas: 1
