apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: web}
spec:
  interval: 1h
  chart:
    spec: {chart: app, version: 1.0.0, sourceRef: {kind: HelmRepository, name: charts}}
  valuesFrom:
    - {kind: ConfigMap, name: web}
    - {kind: ConfigMap, name: web, valuesKey: tag, targetPath: image.tag}
  values:
    replicas: 2
    debug: true
    mode: off
    ports: [80, 443]
    zone: ${ZONE}
    database: postgres://web:${PASSWORD}@db
