apiVersion: valfold.dev/v1alpha1
kind: ValueStack
metadata:
  name: shop
  namespace: argocd
  annotations: {valfold.dev/argocd-project: retail}
spec:
  layers:
    - values: {greeting: hello}
    - sourceRef: {kind: ConfigMap, name: shop-settings}
  serviceAccountName: shop-refresh
  triggers:
    - {kind: Application, name: shop}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: shop-settings, namespace: argocd}
data:
  values.yaml: |
    region: eu-1
