apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: web, namespace: apps}
spec:
  interval: 1h
  chartRef: {kind: OCIRepository, name: web}
  values:
    host: www.${DOMAIN}
    replicaCount: 1
