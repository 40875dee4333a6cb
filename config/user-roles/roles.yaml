apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: valfold-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [valfold.dev]
    resources:
      - valuestacks
      - valuelayers
      - valuestacksets
      - rolloutpolicies
      - generatedpasswords
      - generatedkeypairs
      - generatedcertificates
    verbs: [get, list, watch]
---
# Status is the controller's alone, so the kinds are named: "*" would cover it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: valfold-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [valfold.dev]
    resources:
      - valuestacks
      - valuelayers
      - valuestacksets
      - rolloutpolicies
      - generatedpasswords
      - generatedkeypairs
      - generatedcertificates
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
