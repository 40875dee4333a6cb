apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: cut
spec:
  timeout: 2m
  values:
    size: 2
