apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: valfold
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
  - apiGroups: [valfold.dev]
    resources:
      - valuestacks/status
      - valuestacksets/status
      - rolloutpolicies/status
      - generatedpasswords/status
      - generatedkeypairs/status
      - generatedcertificates/status
    verbs: [patch]
  # An annotation records that a value exists, since backups drop the status.
  - apiGroups: [valfold.dev]
    resources: [generatedpasswords, generatedkeypairs, generatedcertificates]
    verbs: [patch]
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [gitrepositories, ocirepositories, buckets, helmcharts, externalartifacts]
    verbs: [get, list, watch]
  # A stack waits until the Kustomization that applies it has caught up.
  - apiGroups: [kustomize.toolkit.fluxcd.io]
    resources: [kustomizations]
    verbs: [get, list, watch]
  # An ArtifactGenerator says which commit an ExternalArtifact was cut from.
  - apiGroups: [source.extensions.fluxcd.io]
    resources: [artifactgenerators]
    verbs: [get, list, watch]
  # The signal is a patch of annotations, and a pause one of dependsOn.
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [get, list, watch, patch]
  # Layers and outputs.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, watch, create, patch, delete]
  # An output that a Pod or a workload names is not deleted.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Object layers, triggers and sets act as an account of their own namespace.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: valfold
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: valfold
subjects:
  - kind: ServiceAccount
    name: valfold
    namespace: flux-system
