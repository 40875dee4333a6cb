# Generated from src/api by `cargo run -- crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    kustomize.toolkit.fluxcd.io/substitute: disabled
  name: valuestacks.valfold.dev
spec:
  group: valfold.dev
  names:
    categories:
      - valfold
    kind: ValueStack
    listKind: ValueStackList
    plural: valuestacks
    singular: valuestack
  scope: Namespaced
  versions:
    - additionalPrinterColumns:
        - jsonPath: ".metadata.creationTimestamp"
          name: Age
          type: date
        - jsonPath: ".status.output.name"
          name: Output
          type: string
        - jsonPath: ".status.conditions[?(@.type==\"Held\")].reason"
          name: Held
          type: string
        - jsonPath: ".status.conditions[?(@.type==\"Ready\")].status"
          name: Ready
          type: string
        - jsonPath: ".status.conditions[?(@.type==\"Ready\")].message"
          name: Status
          type: string
      name: v1alpha1
      schema:
        openAPIV3Schema:
          description: "Folds ordered layers of values into one Secret, and wakes the HelmReleases that read it when the result changes."
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            spec:
              description: "Folds ordered layers of values into one Secret, and wakes the HelmReleases that read it when the result changes."
              properties:
                decryption:
                  description: "How to decrypt SOPS files. Without it an encrypted file is refused."
                  properties:
                    provider:
                      description: "The tool that encrypted the files."
                      enum:
                        - sops
                      type: string
                    secretRef:
                      description: "A Secret whose keys ending in .agekey hold age identities."
                      properties:
                        name:
                          description: "The name of the Secret."
                          maxLength: 253
                          pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                          type: string
                        namespace:
                          description: "Default: the stack's own. A Secret elsewhere must carry valfold.dev/share-with."
                          maxLength: 63
                          pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                          type: string
                      required:
                        - name
                      type: object
                  required:
                    - provider
                    - secretRef
                  type: object
                layers:
                  description: "The layers, lowest precedence first, as with helm -f a -f b."
                  items:
                    description: "A layer has one of sourceRef, sourceSelector, values and objects. One with only valuesFiles reads the source of the Kustomization that applies the stack."
                    properties:
                      allowedPaths:
                        description: "The only paths that this layer may set, null or replace. `*` matches any one key or item."
                        items:
                          type: string
                        type: array
                      asMap:
                        description: "Takes the keys of a ConfigMap or Secret as a map of strings."
                        type: boolean
                      fromPath:
                        description: "Takes only this subtree, in the syntax of Helm's --set."
                        type: string
                      literal:
                        description: "Takes the file's text as one string, like Helm's --set-file. Needs targetPath."
                        type: boolean
                      objects:
                        description: "Reads cluster objects of any kind but Secret, as the stack's service account."
                        properties:
                          apiVersion:
                            description: "The objects' apiVersion, such as v1 or example.com/v1."
                            maxLength: 317
                            minLength: 1
                            type: string
                          jsonPath:
                            description: "A JSONPath (RFC 9535) that picks from each object, such as $.spec.clusterIP."
                            type: string
                          kind:
                            description: "The objects' kind."
                            maxLength: 63
                            minLength: 1
                            type: string
                          name:
                            description: "Reads this one object."
                            maxLength: 253
                            minLength: 1
                            type: string
                          namespace:
                            description: "Default: the stack's own. Ignored for kinds without a namespace."
                            maxLength: 63
                            pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                            type: string
                          selector:
                            description: "Reads the list of all matches, ordered by name."
                            properties:
                              matchExpressions:
                                description: "Further requirements on labels."
                                items:
                                  properties:
                                    key:
                                      description: "The label."
                                      type: string
                                    operator:
                                      description: "How the label relates to `values`."
                                      enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                      type: string
                                    values:
                                      description: "At least one value for In and NotIn; none otherwise."
                                      items:
                                        type: string
                                      type: array
                                  required:
                                    - key
                                    - operator
                                  type: object
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: "Labels that must be present with these values."
                                type: object
                            type: object
                        required:
                          - apiVersion
                          - kind
                        type: object
                        x-kubernetes-validations:
                          - message: "set either name or selector"
                            rule: "has(self.name) != has(self.selector)"
                          - message: "read a Secret with sourceRef or sourceSelector, which keep it secret"
                            rule: "self.kind != 'Secret' || self.apiVersion != 'v1'"
                      optional:
                        description: "Skips an absent file, an absent or blank key, ConfigMap, Secret or ValueLayer, and a pattern or selector that matches nothing. A Flux source that is absent is always a failure."
                        type: boolean
                      sourceRef:
                        description: "The Flux source, ConfigMap, Secret or ValueLayer to read."
                        properties:
                          kind:
                            description: "The kind of the source."
                            enum:
                              - GitRepository
                              - OCIRepository
                              - Bucket
                              - HelmChart
                              - ExternalArtifact
                              - ConfigMap
                              - Secret
                              - ValueLayer
                            type: string
                          name:
                            description: "The name of the source."
                            maxLength: 253
                            pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                            type: string
                          namespace:
                            description: "Default: the stack's own. A source elsewhere must carry valfold.dev/share-with."
                            maxLength: 63
                            pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                            type: string
                        required:
                          - kind
                          - name
                        type: object
                      sourceSelector:
                        description: "Reads every ConfigMap, Secret or ValueLayer with these labels, ordered by the annotation valfold.dev/order (default 50), then name, then kind."
                        properties:
                          kinds:
                            description: "The kinds to select from. Default: all three."
                            items:
                              enum:
                                - ConfigMap
                                - Secret
                                - ValueLayer
                              type: string
                            type: array
                          matchExpressions:
                            description: "Further requirements on labels."
                            items:
                              properties:
                                key:
                                  description: "The label."
                                  type: string
                                operator:
                                  description: "How the label relates to `values`."
                                  enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                  type: string
                                values:
                                  description: "At least one value for In and NotIn; none otherwise."
                                  items:
                                    type: string
                                  type: array
                              required:
                                - key
                                - operator
                              type: object
                            type: array
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: "Labels that must be present with these values."
                            type: object
                          namespace:
                            description: "Default: the stack's own. Elsewhere only objects with valfold.dev/share-with are seen."
                            maxLength: 63
                            pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                            type: string
                        type: object
                        x-kubernetes-validations:
                          - message: "sourceSelector needs matchLabels or matchExpressions"
                            rule: "(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)"
                      substitute:
                        description: "Fills Flux's variables into the layer's files: the stack's variables, and then the postBuild ones of the Kustomization that applies it."
                        type: boolean
                      targetPath:
                        description: "Puts the layer at this path, in the syntax of Helm's --set."
                        type: string
                      template:
                        description: "The layer's files, or the strings of its values, are Jinja templates."
                        type: boolean
                      values:
                        description: "Inline values: native YAML, or YAML text. Only text keeps nulls under every way of applying."
                        x-kubernetes-preserve-unknown-fields: true
                      valuesFiles:
                        description: "Paths in the artifact, or keys of the object. `*` and `**` expand in byte order, and a directory means its .yaml, .yml and .json files. Default: values.yaml."
                        items:
                          maxLength: 4096
                          minLength: 1
                          type: string
                        maxItems: 2000
                        minItems: 1
                        type: array
                    type: object
                    x-kubernetes-validations:
                      - message: "set exactly one of sourceRef, sourceSelector, values and objects, or only valuesFiles"
                        rule: "[has(self.sourceRef), has(self.sourceSelector), has(dyn(self).values), has(self.objects)].exists_one(set, set) || (has(self.valuesFiles) && !has(self.sourceRef) && !has(self.sourceSelector) && !has(dyn(self).values) && !has(self.objects))"
                      - message: "valuesFiles goes with neither values nor objects"
                        rule: "!has(self.valuesFiles) || !(has(dyn(self).values) || has(self.objects))"
                      - message: "literal needs targetPath"
                        rule: "!has(self.literal) || !self.literal || has(self.targetPath)"
                  maxItems: 256
                  minItems: 1
                  type: array
                lists:
                  description: "How lists merge. A list without a rule is replaced."
                  items:
                    properties:
                      key:
                        description: "For merge: the field that tells which items are the same."
                        type: string
                      path:
                        description: "The list's path. `*` matches any one key or item."
                        minLength: 1
                        type: string
                      strategy:
                        description: "What a later layer's list does to an earlier one."
                        enum:
                          - replace
                          - append
                          - prepend
                          - merge
                        type: string
                    required:
                      - path
                      - strategy
                    type: object
                    x-kubernetes-validations:
                      - message: "the strategy merge needs a key, and no other takes one"
                        rule: "(self.strategy == 'merge') == has(self.key)"
                  maxItems: 256
                  type: array
                output:
                  description: "Where the result goes."
                  properties:
                    annotations:
                      additionalProperties:
                        type: string
                      description: "Annotations to put on the output."
                      type: object
                    deletionPolicy:
                      description: "Default: Delete, which removes the output once no stack writes it and nothing has named it for ten minutes. Orphan keeps it."
                      enum:
                        - Delete
                        - Orphan
                      type: string
                    format:
                      description: "Default: yaml."
                      enum:
                        - yaml
                        - json
                      type: string
                    key:
                      description: "Default: values.yaml."
                      maxLength: 253
                      pattern: "^\\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$"
                      type: string
                    kind:
                      description: "Default: Secret. A ConfigMap is refused if any value is secret."
                      enum:
                        - Secret
                        - ConfigMap
                      type: string
                    labels:
                      additionalProperties:
                        type: string
                      description: "Labels to put on the output."
                      type: object
                    name:
                      description: "Default: the stack's name followed by -values."
                      maxLength: 253
                      pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                      type: string
                  type: object
                removalDelay:
                  description: "How long to hold a change after an optional or matched input vanishes. Default: 1m."
                  pattern: "^([0-9]+(\\.[0-9]+)?(ms|s|m|h))+$"
                  type: string
                schema:
                  description: "A JSON Schema or a chart. Values that do not fit it are not published."
                  properties:
                    path:
                      description: "A JSON Schema (.json, .yaml or .yml), a packed chart (.tgz) or a chart's directory. Default: the source's only chart, or else values.schema.json."
                      type: string
                    sourceRef:
                      description: "The source that holds the schema or the chart."
                      properties:
                        kind:
                          description: "The kind of the source."
                          enum:
                            - GitRepository
                            - OCIRepository
                            - Bucket
                            - HelmChart
                            - ExternalArtifact
                            - ConfigMap
                            - Secret
                            - ValueLayer
                          type: string
                        name:
                          description: "The name of the source."
                          maxLength: 253
                          pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                          type: string
                        namespace:
                          description: "Default: the stack's own. A source elsewhere must carry valfold.dev/share-with."
                          maxLength: 63
                          pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                          type: string
                      required:
                        - kind
                        - name
                      type: object
                    unknownKeys:
                      description: "What to do about a key that neither the schema nor the chart's defaults know. Default: warn."
                      enum:
                        - ignore
                        - warn
                        - fail
                      type: string
                  required:
                    - sourceRef
                  type: object
                serviceAccountName:
                  description: "Who objects layers and triggers act as. Default: the namespace's default account."
                  maxLength: 253
                  pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                  type: string
                settle:
                  description: "How long inputs must rest before a change is published. Default: 500ms after an edit of a cluster object and none after a new artifact. When set, it covers both."
                  pattern: "^([0-9]+(\\.[0-9]+)?(ms|s|m|h))+$"
                  type: string
                signal:
                  description: "Whether to wake the HelmReleases that name the output. Default: true."
                  type: boolean
                suspend:
                  description: "Stops all writes, repair too, so that the output can be edited by hand."
                  type: boolean
                triggers:
                  description: "Workloads to roll, or Argo CD Applications to refresh, when the output changes."
                  items:
                    properties:
                      kind:
                        description: "The kind of the target."
                        enum:
                          - Deployment
                          - StatefulSet
                          - DaemonSet
                          - Application
                        type: string
                      name:
                        description: "The name of the target."
                        maxLength: 253
                        pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                        type: string
                      namespace:
                        description: "Default: the stack's own."
                        maxLength: 63
                        pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                        type: string
                    required:
                      - kind
                      - name
                    type: object
                  maxItems: 256
                  type: array
                variables:
                  description: "Layers whose merged result is `vars` in expressions. It is not published."
                  items:
                    description: "A layer has one of sourceRef, sourceSelector, values and objects. One with only valuesFiles reads the source of the Kustomization that applies the stack."
                    properties:
                      allowedPaths:
                        description: "The only paths that this layer may set, null or replace. `*` matches any one key or item."
                        items:
                          type: string
                        type: array
                      asMap:
                        description: "Takes the keys of a ConfigMap or Secret as a map of strings."
                        type: boolean
                      fromPath:
                        description: "Takes only this subtree, in the syntax of Helm's --set."
                        type: string
                      literal:
                        description: "Takes the file's text as one string, like Helm's --set-file. Needs targetPath."
                        type: boolean
                      objects:
                        description: "Reads cluster objects of any kind but Secret, as the stack's service account."
                        properties:
                          apiVersion:
                            description: "The objects' apiVersion, such as v1 or example.com/v1."
                            maxLength: 317
                            minLength: 1
                            type: string
                          jsonPath:
                            description: "A JSONPath (RFC 9535) that picks from each object, such as $.spec.clusterIP."
                            type: string
                          kind:
                            description: "The objects' kind."
                            maxLength: 63
                            minLength: 1
                            type: string
                          name:
                            description: "Reads this one object."
                            maxLength: 253
                            minLength: 1
                            type: string
                          namespace:
                            description: "Default: the stack's own. Ignored for kinds without a namespace."
                            maxLength: 63
                            pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                            type: string
                          selector:
                            description: "Reads the list of all matches, ordered by name."
                            properties:
                              matchExpressions:
                                description: "Further requirements on labels."
                                items:
                                  properties:
                                    key:
                                      description: "The label."
                                      type: string
                                    operator:
                                      description: "How the label relates to `values`."
                                      enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                      type: string
                                    values:
                                      description: "At least one value for In and NotIn; none otherwise."
                                      items:
                                        type: string
                                      type: array
                                  required:
                                    - key
                                    - operator
                                  type: object
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: "Labels that must be present with these values."
                                type: object
                            type: object
                        required:
                          - apiVersion
                          - kind
                        type: object
                        x-kubernetes-validations:
                          - message: "set either name or selector"
                            rule: "has(self.name) != has(self.selector)"
                          - message: "read a Secret with sourceRef or sourceSelector, which keep it secret"
                            rule: "self.kind != 'Secret' || self.apiVersion != 'v1'"
                      optional:
                        description: "Skips an absent file, an absent or blank key, ConfigMap, Secret or ValueLayer, and a pattern or selector that matches nothing. A Flux source that is absent is always a failure."
                        type: boolean
                      sourceRef:
                        description: "The Flux source, ConfigMap, Secret or ValueLayer to read."
                        properties:
                          kind:
                            description: "The kind of the source."
                            enum:
                              - GitRepository
                              - OCIRepository
                              - Bucket
                              - HelmChart
                              - ExternalArtifact
                              - ConfigMap
                              - Secret
                              - ValueLayer
                            type: string
                          name:
                            description: "The name of the source."
                            maxLength: 253
                            pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                            type: string
                          namespace:
                            description: "Default: the stack's own. A source elsewhere must carry valfold.dev/share-with."
                            maxLength: 63
                            pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                            type: string
                        required:
                          - kind
                          - name
                        type: object
                      sourceSelector:
                        description: "Reads every ConfigMap, Secret or ValueLayer with these labels, ordered by the annotation valfold.dev/order (default 50), then name, then kind."
                        properties:
                          kinds:
                            description: "The kinds to select from. Default: all three."
                            items:
                              enum:
                                - ConfigMap
                                - Secret
                                - ValueLayer
                              type: string
                            type: array
                          matchExpressions:
                            description: "Further requirements on labels."
                            items:
                              properties:
                                key:
                                  description: "The label."
                                  type: string
                                operator:
                                  description: "How the label relates to `values`."
                                  enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                  type: string
                                values:
                                  description: "At least one value for In and NotIn; none otherwise."
                                  items:
                                    type: string
                                  type: array
                              required:
                                - key
                                - operator
                              type: object
                            type: array
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: "Labels that must be present with these values."
                            type: object
                          namespace:
                            description: "Default: the stack's own. Elsewhere only objects with valfold.dev/share-with are seen."
                            maxLength: 63
                            pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                            type: string
                        type: object
                        x-kubernetes-validations:
                          - message: "sourceSelector needs matchLabels or matchExpressions"
                            rule: "(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)"
                      substitute:
                        description: "Fills Flux's variables into the layer's files: the stack's variables, and then the postBuild ones of the Kustomization that applies it."
                        type: boolean
                      targetPath:
                        description: "Puts the layer at this path, in the syntax of Helm's --set."
                        type: string
                      template:
                        description: "The layer's files, or the strings of its values, are Jinja templates."
                        type: boolean
                      values:
                        description: "Inline values: native YAML, or YAML text. Only text keeps nulls under every way of applying."
                        x-kubernetes-preserve-unknown-fields: true
                      valuesFiles:
                        description: "Paths in the artifact, or keys of the object. `*` and `**` expand in byte order, and a directory means its .yaml, .yml and .json files. Default: values.yaml."
                        items:
                          maxLength: 4096
                          minLength: 1
                          type: string
                        maxItems: 2000
                        minItems: 1
                        type: array
                    type: object
                    x-kubernetes-validations:
                      - message: "set exactly one of sourceRef, sourceSelector, values and objects, or only valuesFiles"
                        rule: "[has(self.sourceRef), has(self.sourceSelector), has(dyn(self).values), has(self.objects)].exists_one(set, set) || (has(self.valuesFiles) && !has(self.sourceRef) && !has(self.sourceSelector) && !has(dyn(self).values) && !has(self.objects))"
                      - message: "valuesFiles goes with neither values nor objects"
                        rule: "!has(self.valuesFiles) || !(has(dyn(self).values) || has(self.objects))"
                      - message: "literal needs targetPath"
                        rule: "!has(self.literal) || !self.literal || has(self.targetPath)"
                  maxItems: 256
                  type: array
                waitForKustomization:
                  description: "Whether to hold a change until the Kustomizations that apply this stack and its releases have applied the same commit, and to pause the releases meanwhile. Default: true."
                  type: boolean
              required:
                - layers
              type: object
            status:
              default:
                observedGeneration: -1
              description: "What valfold last saw and did."
              properties:
                conditions:
                  description: "Ready, and those of Reconciling, Stalled, Held, SourceStale and Outdated that are true."
                  items:
                    properties:
                      lastTransitionTime:
                        description: "When the status last changed."
                        type: string
                      message:
                        description: "Why, and what to do."
                        type: string
                      observedGeneration:
                        description: "The generation that the condition describes."
                        format: int64
                        type: integer
                      reason:
                        description: "Why, in one word."
                        type: string
                      status:
                        description: "True, False or Unknown."
                        type: string
                      type:
                        description: "The name of the condition."
                        type: string
                    type: object
                  type: array
                consumers:
                  description: "The HelmReleases that name the output."
                  items:
                    type: string
                  type: array
                digest:
                  description: "The hash of the output, unless any of it is secret."
                  type: string
                history:
                  description: "The latest changes of the output, newest first."
                  items:
                    properties:
                      changed:
                        description: "The first of the paths that changed."
                        items:
                          type: string
                        type: array
                      revisions:
                        description: "The sources that changed, each with its revision."
                        items:
                          type: string
                        type: array
                      time:
                        description: "When the output was written."
                        type: string
                    type: object
                  type: array
                inputs:
                  description: "What the last good output was made from."
                  items:
                    properties:
                      files:
                        description: "The files or keys that were read."
                        items:
                          type: string
                        type: array
                      fingerprint:
                        description: "Tells whether the files changed. Absent for a Secret."
                        type: string
                      revision:
                        description: "The revision, or resource version, that last changed the files."
                        type: string
                      selector:
                        description: "The labels by which a selector found it."
                        type: string
                      skipped:
                        description: "The optional files, keys and patterns that were absent or empty."
                        items:
                          type: string
                        type: array
                      source:
                        description: "Kind/name, or Kind/namespace/name for another namespace."
                        type: string
                    type: object
                  type: array
                lastHandledForceAt:
                  description: "The last value of the annotation valfold.dev/force that was handled."
                  type: string
                lastHandledReconcileAt:
                  description: "The last value of the annotation reconcile.fluxcd.io/requestedAt that was handled."
                  type: string
                observedGeneration:
                  description: "The generation that the conditions describe."
                  format: int64
                  type: integer
                output:
                  description: "The last good output."
                  properties:
                    generation:
                      description: "The generation of the stack that it was made from."
                      format: int64
                      type: integer
                    key:
                      description: "The key that holds the values."
                      type: string
                    kind:
                      description: "Secret or ConfigMap."
                      enum:
                        - Secret
                        - ConfigMap
                      type: string
                    name:
                      description: "The name of the object."
                      type: string
                    triggered:
                      description: "The token of the last change that every trigger was told of."
                      type: string
                  type: object
              type: object
          required:
            - spec
          type: object
      served: true
      storage: true
      subresources:
        status: {}
