{{- /* A Deployment with its webhook, and another for each shard. */ -}}
{{- if ne .Release.Namespace .Values.fluxNamespace -}}
  {{- fail (printf "valfold must run beside Flux: install it with --namespace %s, or set fluxNamespace if Flux runs in %s" .Values.fluxNamespace .Release.Namespace) -}}
{{- end -}}
{{- $shipped := include "valfold.read" (list . "{controller,webhook}/*.yaml") -}}
{{- range $shard := prepend (.Values.shards | default list) "" -}}
  {{- $suffix := $shard | empty | ternary "" (print "-" $shard) -}}
  {{- $renamed := $shipped
    | replace `"valfold-webhook"` (printf `"valfold-webhook%s"` $suffix)
    | replace `"app":"valfold"` (printf `"app":"valfold%s"` $suffix) -}}
  {{- range $object := fromJsonArray $renamed -}}
    {{- if $shard -}}
      {{- $_ := merge $object.metadata (dict "labels" (dict "app" (print "valfold" $suffix))) -}}
    {{- end -}}
    {{- if eq $object.kind "Deployment" -}}
      {{- $_ := set $object.metadata "name" (print "valfold" $suffix) -}}
      {{- include "valfold.configure" (dict "deployment" $object "shard" $shard "values" $.Values) -}}
    {{- end -}}
    {{- include "valfold.write" $object -}}
  {{- end -}}
{{- end -}}
