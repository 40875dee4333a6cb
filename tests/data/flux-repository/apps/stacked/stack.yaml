apiVersion: valfold.dev/v1alpha1
kind: ValueStack
metadata: {name: stacked}
spec:
  variables:
    - sourceRef: {kind: ConfigMap, name: facts}
      valuesFiles: [values.yaml]
  layers:
    - sourceRef: {kind: GitRepository, name: fleet}
      valuesFiles: [values/stacked.yaml]
      template: true
    - values:
        inline: true
