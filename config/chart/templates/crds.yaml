{{- /* Helm never upgrades what is in a chart's crds/ folder, so these are templates. */ -}}
{{- $files := ternary "crds/**.yaml" "crds/*.yaml" (.Values.generatedCredentials.enabled | default false) -}}
{{- range include "valfold.read" (list . $files) | fromJsonArray -}}
  {{- $_ := set .metadata "annotations" (merge (dict "kustomize.toolkit.fluxcd.io/prune" "disabled") (.metadata.annotations | default dict)) -}}
  {{- include "valfold.write" . -}}
{{- end -}}
