apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: any}
spec:
  patches:
    - target: {kind: HelmRelease, annotationSelector: defaults != disabled}
      patch: |
        apiVersion: helm.toolkit.fluxcd.io/v2
        kind: HelmRelease
        metadata: {name: any}
        spec:
          values:
            global:
              cluster: eu-${NUMBER}
