{{/* Edits a Deployment in place, as the webhook's and the components' patches do, and as the values say. */}}
{{- define "valfold.configure" -}}
  {{- $values := .values -}}
  {{- $pod := .deployment.spec.template -}}
  {{- $container := first $pod.spec.containers -}}

  {{- $args := append $container.args "--webhook-addr=:9443" -}}
  {{- if .shard -}}
    {{- $args = append $args (print "--watch-label-selector=sharding.fluxcd.io/key=" .shard) -}}
    {{- $args = append $args (print "--webhook-name=valfold-webhook-" .shard) -}}
  {{- else if $values.shards -}}
    {{- $args = append $args "--watch-label-selector=!sharding.fluxcd.io/key" -}}
  {{- end -}}
  {{- with $values.sharedSourceNamespaces -}}
    {{- $args = append $args (print "--shared-source-namespaces=" (join "," .)) -}}
  {{- end -}}
  {{- $_ := set $container "args" (concat $args ($values.extraArgs | default list)) -}}

  {{- $env := append $container.env (fromYaml "{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}") -}}
  {{- $_ = set $container "env" (concat $env ($values.extraEnv | default list)) -}}
  {{- $_ = set $container "ports" (append $container.ports (dict "name" "webhook" "containerPort" 9443)) -}}
  {{- $_ = set $container.readinessProbe "periodSeconds" 2 -}}

  {{- $unset := "set image.repository and image.tag, or install the chart that hack/release pushes" -}}
  {{- $_ = set $container "image" (print (required $unset $values.image.repository) ":" (required $unset $values.image.tag)) -}}
  {{- $_ = set .deployment.spec "replicas" $values.replicas -}}
  {{- include "valfold.setFields" (list $container $values "resources" "volumeMounts") -}}
  {{- include "valfold.setFields" (list $pod.spec $values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "volumes") -}}
  {{- /* The selectors depend on the shipped labels, so those win. */ -}}
  {{- $_ = merge $pod.metadata.labels ($values.podLabels | default dict) -}}
  {{- $_ = mergeOverwrite $pod.metadata.annotations ($values.podAnnotations | default dict) -}}
{{- end -}}

{{/* Takes an object, the values and names. Each value replaces the field of its name, or removes it if it is empty. */}}
{{- define "valfold.setFields" -}}
  {{- $object := index . 0 -}}
  {{- $values := index . 1 -}}
  {{- range $name := slice . 2 -}}
    {{- $_ := unset $object $name -}}
    {{- with get $values $name -}}
      {{- $_ = set $object $name . -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
