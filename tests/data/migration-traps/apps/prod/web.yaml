apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: web
spec:
  values:
    replicas: 3
    debug:
      level: null
    sidecar:
      tag: null
