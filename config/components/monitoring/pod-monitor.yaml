apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: valfold
  namespace: flux-system
  labels:
    # kube-prometheus-stack selects by the name of its Helm release, and Flux's monitoring example by the component.
    release: kube-prometheus-stack
    app.kubernetes.io/component: monitoring
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: valfold
  # Tells shards apart.
  podTargetLabels: [app]
  podMetricsEndpoints:
    - port: http-prom
      # Keeps `namespace` the object's, not the Pod's.
      honorLabels: true
