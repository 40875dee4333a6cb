{{- range include "valfold.read" (list . "{rbac,user-roles}/*.yaml") | fromJsonArray -}}
  {{- include "valfold.write" . -}}
{{- end -}}
