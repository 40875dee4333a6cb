apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: api}
spec:
  interval: 1h
  chart:
    spec: {chart: app, version: 1.0.0, sourceRef: {kind: HelmRepository, name: charts}}
  values:
    tls: ${TLS}
    port: "${PORT}"
    level: ${LEVEL:=info}
    script: |
      echo $${HOME} $PATH
    answer: yes
    anchored: &limits {memory: 1Gi}
    again: *limits
