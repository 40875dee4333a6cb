apiVersion: valfold.dev/v1alpha1
kind: RolloutPolicy
metadata:
  name: clusters
  namespace: flux-system
spec:
  namespaces: ["*"]
  selector: {matchExpressions: [{key: stage, operator: Exists}]}
  allowForce: false
  waves:
    - name: staging
      selector: {matchLabels: {stage: staging}}
      soak: 30m
    - name: first-region
      selector: {matchLabels: {region: eu-north}}
      approval: true
      soak: 2h
    - name: everywhere
      maxInFlight: 3
