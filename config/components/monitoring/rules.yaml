apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: valfold
  namespace: flux-system
  labels:
    # kube-prometheus-stack selects by the name of its Helm release, and Flux's monitoring example by the component.
    release: kube-prometheus-stack
    app.kubernetes.io/component: monitoring
spec:
  groups:
    - name: valfold
      rules:
        - alert: ValfoldNotReady
          expr: |
            max by (kind, namespace, name, reason) (valfold_ready == 0)
              unless on (kind, namespace, name) valfold_suspended
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} fails with {{ $labels.reason }}"
            description: Its last good output stays in place. The Ready condition's message says what to do.
        - alert: ValfoldHeld
          expr: max by (kind, namespace, name) (valfold_held)
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} holds a change back"
            description: The Held condition says what it waits for. `valfold reconcile --force` ends the hold.
        - alert: ValfoldRolloutHalted
          expr: max by (namespace, name) (valfold_rollout_phase{phase="Halted"})
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: "RolloutPolicy {{ $labels.namespace }}/{{ $labels.name }} has halted a change"
            description: Later waves keep their values. `valfold rollout status` shows what failed; revert the change or mend it.
        - alert: ValfoldSourceStale
          expr: max by (kind, namespace, name) (valfold_source_stale)
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} reads a failing source"
            description: New commits do not arrive. The SourceStale condition names the source.
        - alert: ValfoldSuspended
          expr: max by (kind, namespace, name) (valfold_suspended)
          for: 1d
          labels:
            severity: info
          annotations:
            summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} is still suspended"
            description: Its output is neither updated nor repaired until `valfold resume`.
        - alert: ValfoldDownloadsFailing
          expr: sum by (app) (rate(valfold_download_failures_total[10m])) > 0
          for: 20m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.app }} cannot download some artifacts"
            description: Check source-controller, and the NetworkPolicies between it and valfold.
        - alert: ValfoldBacklog
          expr: max by (app) (valfold_queue_depth) > 100
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.app }} does not keep up"
            description: Raise --concurrent, or add a shard.
        - alert: ValfoldWebhookUnreachable
          expr: max by (app) (valfold_webhook_reachable) == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: The API server does not reach the webhook of {{ $labels.app }}
            description: A release may get a new chart with old values. The controller's log says what to check.
        # The last hour's controllers are expected, so that one vanished shard is noticed too.
        - alert: ValfoldNoLeader
          expr: |
            (max by (app) (max_over_time(valfold_leader[1h])) unless max by (app) (valfold_leader == 1))
              or absent(valfold_leader)
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No valfold controller is working {{ with $labels.app }}for {{ . }}{{ end }}
            description: Outputs stay as they are, and no change of values reaches a release.
