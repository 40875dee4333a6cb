# Generated from src/api by `cargo run -- crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    kustomize.toolkit.fluxcd.io/substitute: disabled
  name: valuestacksets.valfold.dev
spec:
  group: valfold.dev
  names:
    categories:
      - valfold
    kind: ValueStackSet
    listKind: ValueStackSetList
    plural: valuestacksets
    singular: valuestackset
  scope: Namespaced
  versions:
    - additionalPrinterColumns:
        - jsonPath: ".metadata.creationTimestamp"
          name: Age
          type: date
        - jsonPath: ".status.rows"
          name: Rows
          type: integer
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
          description: "Makes stacks, HelmReleases or other objects for every row of a matrix, and keeps them so."
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            spec:
              description: "Makes stacks, HelmReleases or other objects for every row of a matrix, and keeps them so."
              properties:
                deletionPolicy:
                  description: "Default: Delete, which prunes an object whose row is gone. Orphan keeps it."
                  enum:
                    - Delete
                    - Orphan
                  type: string
                matrix:
                  description: "The axes. There is one row for each combination of their items."
                  items:
                    description: "An axis has exactly one of list, objects, directories and files."
                    properties:
                      directories:
                        description: "An item {path, name} for each directory that matches."
                        properties:
                          paths:
                            description: "Paths in which `*` and `**` expand."
                            items:
                              type: string
                            minItems: 1
                            type: array
                          sourceRef:
                            description: "Any source but a Secret."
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
                        required:
                          - sourceRef
                          - paths
                        type: object
                      files:
                        description: "An item {path, name, content} for each file that matches."
                        properties:
                          paths:
                            description: "Paths in which `*` and `**` expand."
                            items:
                              type: string
                            minItems: 1
                            type: array
                          sourceRef:
                            description: "Any source but a Secret."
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
                        required:
                          - sourceRef
                          - paths
                        type: object
                      list:
                        description: "The items themselves."
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      name:
                        description: "What expressions call the row's item of this axis."
                        maxLength: 63
                        pattern: "^[a-zA-Z][a-zA-Z0-9_]*$"
                        type: string
                      objects:
                        description: "An item for each cluster object, or for each result of jsonPath."
                        properties:
                          apiVersion:
                            description: "The objects' apiVersion, such as v1 or example.com/v1."
                            maxLength: 317
                            minLength: 1
                            type: string
                          collect:
                            description: "Gives one item: the list of them all."
                            type: boolean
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
                    required:
                      - name
                    type: object
                    x-kubernetes-validations:
                      - message: "set exactly one of list, objects, directories and files"
                        rule: "[has(dyn(self).list), has(self.objects), has(self.directories), has(self.files)].exists_one(set, set)"
                  maxItems: 16
                  minItems: 1
                  type: array
                removalDelay:
                  description: "How long a row must be gone before its objects are pruned. Default: 1m."
                  pattern: "^([0-9]+(\\.[0-9]+)?(ms|s|m|h))+$"
                  type: string
                resources:
                  description: "The objects of each row, with expressions between << and >>. An item is an object, or the text of a template."
                  items:
                    x-kubernetes-preserve-unknown-fields: true
                  minItems: 1
                  type: array
                resourcesFrom:
                  description: "More templates, from the files of a source."
                  properties:
                    files:
                      description: "Files, directories or patterns, as in a layer's valuesFiles. Each must match."
                      items:
                        type: string
                      minItems: 1
                      type: array
                    sourceRef:
                      description: "Any source but a Secret."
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
                  required:
                    - sourceRef
                    - files
                  type: object
                serviceAccountName:
                  description: "Who the set reads and writes objects as. Default: the namespace's default account."
                  maxLength: 253
                  pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                  type: string
                settle:
                  description: "How long inputs must rest before a change is applied. Default: 500ms after an edit of a cluster object and none after a new artifact. When set, it covers both."
                  pattern: "^([0-9]+(\\.[0-9]+)?(ms|s|m|h))+$"
                  type: string
                suspend:
                  description: "Stops all writes to the set's objects."
                  type: boolean
                waitForKustomization:
                  description: "Whether to hold a change of the set's files until the Kustomization that applies the set has applied the same revision. Default: true."
                  type: boolean
                when:
                  description: "An expression without delimiters. A row for which it is false is left out."
                  type: string
              required:
                - matrix
              type: object
              x-kubernetes-validations:
                - message: "set resources or resourcesFrom"
                  rule: "has(dyn(self).resources) || has(self.resourcesFrom)"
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
                failedRows:
                  description: "The first of the rows that fail."
                  items:
                    properties:
                      message:
                        description: "Why, and what to do."
                        type: string
                      reason:
                        description: "Why, in one word."
                        type: string
                      row:
                        description: "The row's item of each axis."
                        type: string
                    type: object
                  type: array
                inventory:
                  description: "Where the set has objects. The objects themselves say whether they are the set's."
                  items:
                    properties:
                      apiVersion:
                        description: "The objects' apiVersion."
                        type: string
                      kind:
                        description: "The objects' kind."
                        type: string
                      namespace:
                        description: "The objects' namespace, or the set's for a kind that has none."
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
                rows:
                  description: "How many rows there are, failed ones included."
                  format: int64
                  type: integer
                sources:
                  description: "The sources that the set has read."
                  items:
                    type: string
                  type: array
              type: object
          required:
            - spec
          type: object
      served: true
      storage: true
      subresources:
        status: {}
