apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [shop.yaml, sources.yaml, web.yaml]
patches:
  - path: web-prod.yaml
