apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: cut}
spec:
  interval: 1h
  chart:
    spec: {chart: app, version: 1.0.0, sourceRef: {kind: HelmRepository, name: charts}}
  valuesFrom: [{kind: ConfigMap, name: cut}, {kind: ConfigMap, name: cut, valuesKey: renamed.yaml}]
