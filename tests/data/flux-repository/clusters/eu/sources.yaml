apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: fleet}
spec: {interval: 1h, url: "FLEET_URL", ref: {branch: main}}
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: combined}
spec:
  interval: 1h
  url: "FLEET_URL"
  ref: {branch: main}
  include: [{repository: {name: fleet}, fromPath: library, toPath: apps/including/vendor}]
---
apiVersion: source.extensions.fluxcd.io/v1beta1
kind: ArtifactGenerator
metadata: {name: cut}
spec:
  sources: [{alias: all, kind: GitRepository, name: fleet}]
  artifacts:
    - name: cut
      copy:
        - {from: "@all/apps/cut/**", to: "@artifact/app/", exclude: ["*.md"]}
        - {from: "@all/values/cut.yaml", to: "@artifact/app/values.yaml", strategy: Merge}
        - {from: "@all/values/extra", to: "@artifact/app"}
        - {from: "@all/values/extra/third.yaml", to: "@artifact/app/renamed.yaml"}
