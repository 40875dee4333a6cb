apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# Deleting a CRD would delete every object of its kind, so an uninstall leaves it.
commonAnnotations:
  kustomize.toolkit.fluxcd.io/prune: disabled
resources:
  - generatedpasswords.yaml
  - generatedkeypairs.yaml
  - generatedcertificates.yaml
