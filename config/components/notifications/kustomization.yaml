# Lets Flux's Receivers and Alerts name a ValueStack. It edits Flux's CRDs, so add it to the
# kustomization that holds Flux's own manifests, not to valfold's.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
# Unlike a JSON patch, a replacement finds an API version by name; its position differs by release.
replacements:
  - source:
      kind: ClusterRole
      name: valfold-notifications
      fieldPath: metadata.annotations.[valfold.dev/kind]
    targets:
      - select:
          kind: CustomResourceDefinition
          name: receivers.notification.toolkit.fluxcd.io
        fieldPaths:
          - spec.versions.[name=^v1$].schema.openAPIV3Schema.properties.spec.properties.resources.items.properties.kind.enum.[=ValueStack]
        options:
          create: true
      - select:
          kind: CustomResourceDefinition
          name: alerts.notification.toolkit.fluxcd.io
        fieldPaths:
          - spec.versions.[name=^v1(beta3)?$].schema.openAPIV3Schema.properties.spec.properties.eventSources.items.properties.kind.enum.[=ValueStack]
        options:
          create: true
