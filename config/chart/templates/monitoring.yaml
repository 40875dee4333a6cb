{{- if .Values.monitoring.enabled -}}
{{- range include "valfold.read" (list . "monitoring/*.yaml") | fromJsonArray -}}
  {{- $_ := set .metadata "labels" ($.Values.monitoring.labels | default dict) -}}
  {{- include "valfold.write" . -}}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: valfold-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    grafana_dashboard: "1"
  annotations:
    kustomize.toolkit.fluxcd.io/substitute: disabled
data:
  valfold.json: {{ .Files.Get "base/monitoring/dashboard.json" | toJson }}
{{- end -}}
