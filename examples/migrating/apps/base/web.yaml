apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: web
spec:
  interval: 1h
  chartRef: {kind: OCIRepository, name: web}
  values:
    host: web.${DOMAIN}
    tag: v1.4.0 # {"$imagepolicy": "flux-system:web:tag"}
    tracing: OFF
