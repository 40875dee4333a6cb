#!/bin/sh
# Renders the chart in the current folder with the output of the Application's own stack.
#
# The stack is chosen by the Application's name, and must belong to the Application's project.
# What an author sets (ARGOCD_ENV_*, PARAM_*, the destination, the repository's files) has no say.
#
# No variable here is written with braces, because Flux's postBuild would replace it.
set -eu

fail() {
  printf 'valfold: %s\n' "$1" >&2
  exit 1
}

# This prints the first argument, or the second if the first is empty.
either() {
  if [ -n "$1" ]; then printf %s "$1"; else printf %s "$2"; fi
}

# Outside Argo CD's own namespace the name is <namespace>_<name>. Neither part can hold an underscore.
case $ARGOCD_APP_NAME in
  *_*) IFS=_ read -r namespace name ;;
  *) namespace=$VALFOLD_ARGOCD_NAMESPACE name=$ARGOCD_APP_NAME ;;
esac <<END
$ARGOCD_APP_NAME
END
project=$(printenv ARGOCD_APP_PROJECT_NAME) ||
  fail "Argo CD did not name the Application's project; the plugin needs Argo CD 3.0 or later"

# This avoids a Go template, because kubectl prints the whole object when one fails.
fields() {
  kubectl get --namespace="$namespace" --output=jsonpath="$3" -- "$1" "$2"
}

# Helm follows links, and one could lead to this container's token.
[ -z "$(find . -type l)" ] || fail "the chart holds a symbolic link; replace it with a copy"
helm dependency build . >&2

query='{.spec.output.kind}:{.spec.output.name}:{.spec.output.key}:'
query=$query'{range .spec.triggers[*]} {.kind}/{.namespace}/{.name} {end}:'
stack=$(fields valuestacks.valfold.dev "$name" "$query{.metadata.annotations.valfold\\.dev/argocd-project}") ||
  fail "cannot read the stack $namespace/$name; create it, and let the repo server's account get it"
IFS=: read -r kind output key triggers stack_project <<END
$stack
END
kind=$(either "$kind" Secret) output=$(either "$output" "$name-values") key=$(either "$key" values.yaml)

# The name proves nothing when Argo CD validates an Application: it then passes the name as the
# author wrote it, without the namespace. It does check that the author may use the project.
[ "$(either "$stack_project" default)" = "$project" ] ||
  fail "the stack $namespace/$name is not meant for the project $project; see its annotation valfold.dev/argocd-project"
case $triggers in
  *" Application//$name "* | *" Application/$namespace/$name "*) ;;
  *) fail "the stack $namespace/$name is not meant for this Application; add it to the stack's triggers" ;;
esac

# One read gives a line with the owner, then the values. The last dot keeps their trailing newlines from the shell.
key_path=$(printf %s "$key" | sed 's/\./\\./g')
found=$(fields "$kind" "$output" "{.metadata.annotations.valfold\\.dev/stack}{'\\n'}{.data.$key_path}.") ||
  fail "cannot read $kind $namespace/$output; look at the stack's status, and let the repo server's account get it"
[ "$(printf %s "$found" | sed -n 1p)" = "$name" ] || fail "$kind $namespace/$output is not the output of the stack $name"

values() {
  printf %s "$found" | sed -e 1d -e '$s/\.$//'
}

decode() {
  if [ "$kind" = Secret ]; then base64 -d; else cat; fi
}

[ -n "$(values)" ] || fail "$kind $namespace/$output has no key $key yet; look at the stack's status"

# The values go through a pipe, so they are never in a file that another chart could read.
values | decode | helm template --values=- --include-crds \
  --namespace="$(either "$(printenv ARGOCD_APP_NAMESPACE)" "$namespace")" \
  --kube-version="$KUBE_VERSION" --api-versions="$KUBE_API_VERSIONS" -- "$name" .
