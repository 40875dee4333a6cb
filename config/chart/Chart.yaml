# The templates read the kustomize manifests through the links in base/, so those are written once.
apiVersion: v2
name: valfold
description: Folds layered Helm values into one Secret for Flux, and wakes a HelmRelease only when they change
type: application
# hack/release sets the version.
version: 0.0.0
kubeVersion: ">=1.30.0-0"
keywords: [flux, gitops, helm]
