# valfold for a whole cluster, beside Flux in flux-system. Set the image in an overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# This also lets kustomize tell these objects from a shard's, which had the same names before its suffix.
namespace: flux-system
resources:
  - ../../crds
  - ../rbac
  - ../user-roles
  - ../controller
components:
  - ../webhook
