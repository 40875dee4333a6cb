# The namespaces whose Flux sources every stack may read. After `flux bootstrap` you want [flux-system].
sharedSourceNamespaces: []

# The namespace in which Flux runs. The chart must be installed there too.
fluxNamespace: flux-system

# hack/release fills these in.
image:
  repository: ""
  tag: ""
imagePullSecrets: []

generatedCredentials:
  # Adds the CRDs of generated passwords, key pairs and certificates.
  enabled: false

monitoring:
  # Adds a PodMonitor, alert rules and a Grafana dashboard. It needs the Prometheus Operator's CRDs.
  enabled: false
  # Your Prometheus selects the PodMonitor and the rules by these. Set one to null to drop it.
  labels:
    release: kube-prometheus-stack
    app.kubernetes.io/component: monitoring

# Each name adds a Deployment for the objects labelled sharding.fluxcd.io/key=<name>.
shards: []

# The standby answers the webhook while the leader restarts.
replicas: 2
resources:
  requests:
    cpu: 100m
    memory: 64Mi
  limits:
    memory: 1Gi

nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""

podLabels: {}
podAnnotations: {}
# More flags of `valfold controller`, such as --concurrent=32.
extraArgs: []
extraEnv: []
volumes: []
volumeMounts: []
