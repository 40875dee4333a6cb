apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: valfold
  namespace: flux-system
spec:
  interval: 1h
  url: oci://registry.example.com/platform/charts/valfold
  ref:
    tag: 0.2.0
  layerSelector:
    mediaType: application/vnd.cncf.helm.chart.content.v1.tar+gzip
    operation: copy
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: valfold
  namespace: flux-system
spec:
  interval: 1h
  chartRef:
    kind: OCIRepository
    name: valfold
  values:
    sharedSourceNamespaces: [flux-system] # lets stacks read the sources in flux-system
