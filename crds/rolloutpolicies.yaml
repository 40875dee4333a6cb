# Generated from src/api by `cargo run -- crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    kustomize.toolkit.fluxcd.io/substitute: disabled
  name: rolloutpolicies.valfold.dev
spec:
  group: valfold.dev
  names:
    categories:
      - valfold
    kind: RolloutPolicy
    listKind: RolloutPolicyList
    plural: rolloutpolicies
    singular: rolloutpolicy
  scope: Namespaced
  versions:
    - additionalPrinterColumns:
        - jsonPath: ".metadata.creationTimestamp"
          name: Age
          type: date
        - jsonPath: ".status.phase"
          name: Phase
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
          description: "Makes a change that alters several stacks go in waves, and stop at the first harm."
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            spec:
              description: "Makes a change that alters several stacks go in waves, and stop at the first harm."
              properties:
                allowForce:
                  description: "Whether the annotation valfold.dev/force takes a stack out of turn. Default: true."
                  type: boolean
                maxFailures:
                  description: "A change halts when more stacks than this have failed on it. Default: 0."
                  format: uint32
                  minimum: 0
                  type: integer
                namespaces:
                  description: "The namespaces of the stacks, or * for all. Default: the policy's own. Only a policy in the controller's namespace may name others."
                  items:
                    type: string
                  maxItems: 1024
                  type: array
                selector:
                  description: "The stacks that the policy covers. Default: all."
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
                suspend:
                  description: "Holds every change of the stacks."
                  type: boolean
                waves:
                  description: "A stack is in the first wave that selects it. One more wave takes the rest."
                  items:
                    properties:
                      approval:
                        description: "Whether its stacks wait for valfold rollout approve."
                        type: boolean
                      maxInFlight:
                        description: "How many of its stacks may be written and not yet healthy: a number, or a share such as 20%."
                        minimum: 1
                        pattern: "^(100|[1-9][0-9]?)%$"
                        x-kubernetes-int-or-string: true
                      name:
                        description: "What approvals and the status call the wave."
                        maxLength: 40
                        pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
                        type: string
                      schedule:
                        description: "Its stacks are written only while one of these windows is open. Default: at any time."
                        items:
                          properties:
                            cron:
                              description: "When the window opens: minute, hour, day of the month, month and day of the week."
                              maxLength: 256
                              type: string
                            timeZone:
                              description: "The time zone of `cron`, such as Europe/Berlin. Default: UTC."
                              maxLength: 64
                              type: string
                            window:
                              description: "How long it stays open, in elapsed time."
                              pattern: "^([0-9]+(\\.[0-9]+)?(ms|s|m|h))+$"
                              type: string
                          required:
                            - cron
                            - window
                          type: object
                        maxItems: 32
                        type: array
                      selector:
                        description: "The stacks of the wave. Default: all that are in no earlier one."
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
                      soak:
                        description: "How long its stacks must have been healthy on a change before later waves get it."
                        pattern: "^([0-9]+(\\.[0-9]+)?(ms|s|m|h))+$"
                        type: string
                    required:
                      - name
                    type: object
                  maxItems: 32
                  type: array
              type: object
            status:
              default:
                observedGeneration: -1
              description: "How the latest rollout stands."
              properties:
                changes:
                  description: "The first of the commits and edited objects that it carries."
                  items:
                    type: string
                  type: array
                checkpoint:
                  description: "Tells the next leader which unhealthy stacks no change waits for."
                  type: string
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
                failures:
                  description: "The first of the stacks that have failed on it."
                  items:
                    properties:
                      kind:
                        description: "The kind of what failed: a release, a workload or the stack itself."
                        type: string
                      name:
                        description: "Its name."
                        type: string
                      namespace:
                        description: "Its namespace."
                        type: string
                      reason:
                        description: "Its reason. The message stays with the object, since it can quote values."
                        type: string
                      stack:
                        description: "The stack, as namespace/name."
                        type: string
                    type: object
                  type: array
                lastHandledReconcileAt:
                  description: "The last value of the annotation reconcile.fluxcd.io/requestedAt that was handled."
                  type: string
                observedGeneration:
                  description: "The generation that the conditions describe."
                  format: int64
                  type: integer
                outOfTurn:
                  description: "The first of the stacks that did not wait: they were forced, or changed with their release."
                  items:
                    type: string
                  type: array
                phase:
                  description: "Idle, Progressing, AwaitingApproval, Suspended or Halted."
                  enum:
                    - Idle
                    - Progressing
                    - AwaitingApproval
                    - Suspended
                    - Halted
                  type: string
                skipped:
                  description: "The first of the stacks whose health is not waited for, each with the reason."
                  items:
                    type: string
                  type: array
                startedAt:
                  description: "When the first change of the latest rollout came."
                  type: string
                waves:
                  description: "Each wave, in order."
                  items:
                    properties:
                      approval:
                        description: "Names the changes that wait, while any lacks approval. To approve them, copy it to the annotation valfold.dev/approved.<wave>."
                        type: string
                      done:
                        description: "This many are written and healthy, or skipped."
                        format: uint32
                        minimum: 0
                        type: integer
                      failed:
                        description: "This many are written and have failed."
                        format: uint32
                        minimum: 0
                        type: integer
                      inFlight:
                        description: "This many are written and not yet healthy."
                        format: uint32
                        minimum: 0
                        type: integer
                      message:
                        description: "What the wave waits for."
                        type: string
                      name:
                        description: "The name of the wave."
                        type: string
                      stacks:
                        description: "It has this many stacks, altered or not."
                        format: uint32
                        minimum: 0
                        type: integer
                      until:
                        description: "When that wait ends, if a soak or a schedule says so."
                        type: string
                      waiting:
                        description: "This many have a change that is not written."
                        format: uint32
                        minimum: 0
                        type: integer
                    type: object
                  type: array
              type: object
          required:
            - spec
          type: object
      served: true
      storage: true
      subresources:
        status: {}
