apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data: {ZONE: "7"}
---
apiVersion: v1
kind: Secret
metadata:
  name: passwords
stringData: {PASSWORD: hunter2}
---
apiVersion: source.extensions.fluxcd.io/v1beta1
kind: ArtifactGenerator
metadata:
  name: cut
spec:
  sources: [{alias: fleet, kind: GitRepository, name: fleet}]
  artifacts:
    - name: cut
      copy: [{from: "@fleet/apps/cut/**", to: "@artifact/cut/"}]
