{{/* Takes the root context and a glob under base/. Gives the objects in those files, as a JSON list. */}}
{{- define "valfold.read" -}}
  {{- $root := first . -}}
  {{- $objects := list -}}
  {{- range $root.Files.Glob (print "base/" (last .)) -}}
    {{- range splitList "\n---\n" (toString . | replace "\r\n" "\n") -}}
      {{- $object := fromYaml . -}}
      {{- if $object.metadata -}}
        {{- $objects = append $objects $object -}}
      {{- end -}}
    {{- end -}}
  {{- else -}}
    {{- fail "the links in the chart's base/ lead nowhere; install the chart that hack/release pushes" -}}
  {{- end -}}
  {{- toJson $objects
    | replace `"namespace":"flux-system"` (printf `"namespace":%q` $root.Release.Namespace)
    | replace ".flux-system.svc" (printf ".%s.svc" $root.Release.Namespace) -}}
{{- end -}}

{{/* Writes an object as a document. Helm leaves behind whatever Flux would. */}}
{{- define "valfold.write" -}}
  {{- $annotations := .metadata.annotations | default dict -}}
  {{- if eq (get $annotations "kustomize.toolkit.fluxcd.io/prune") "disabled" -}}
    {{- $_ := set $annotations "helm.sh/resource-policy" "keep" -}}
  {{- end -}}
  {{- printf "\n---\n%s\n" (toYaml .) -}}
{{- end -}}
