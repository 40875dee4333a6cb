# The admission webhook of one Deployment. The default install and each shard include it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - configuration.yaml
  - network.yaml
  - rbac.yaml
patches:
  - target:
      kind: Deployment
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --webhook-addr=:9443
      - op: add
        path: /spec/template/spec/containers/0/ports/-
        value: {name: webhook, containerPort: 9443}
      # A standby forwards reviews to the leader's address.
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
      # The Service sends nothing to a new Pod until it is ready.
      - op: add
        path: /spec/template/spec/containers/0/readinessProbe/periodSeconds
        value: 2
