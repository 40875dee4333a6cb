apiVersion: valfold.dev/v1alpha1
kind: RolloutPolicy
metadata:
  name: fleet
spec:
  waves:
    - name: canary
      selector: {matchLabels: {tier: canary}}
      soak: 10m
    - name: rest
      maxInFlight: 20%
