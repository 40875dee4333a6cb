namespace: shop
resources:
  - web.yaml
