# valfold for a whole cluster, beside Flux in flux-system. Set the image in an overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../crds
  - ../rbac
  - ../user-roles
  - ../controller
components:
  - ../webhook
