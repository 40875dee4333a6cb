apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: &app web
spec:
  interval: 1h
  chart:
    spec: {chart: app, version: 1.0.0, sourceRef: {kind: HelmRepository, name: charts}}
  # The defaults of every cluster.
  values:
    # Bots write this.
    image:
      repository: example.com/web
      tag: v1 # {"$imagepolicy": "flux-system:web:tag"}
    name: *app
    mode: OFF
    on: yes
    tls: "${TLS}"
    zone: ${ZONE}
    host: "${HOST}"
    literal: $${HOME}
    password: ${PASSWORD}
    limits: &limits
      cpu: 1
    requests: *limits
    debug:
      level: 3
      port: 9000
    hosts:
      - a.example.com
    script:
      configMap: web-script
    sidecar:
      repository: example.com/sidecar
      tag: v1
