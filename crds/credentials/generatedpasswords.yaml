# Generated from src/api by `cargo run -- crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    kustomize.toolkit.fluxcd.io/substitute: disabled
  name: generatedpasswords.valfold.dev
spec:
  group: valfold.dev
  names:
    categories:
      - valfold
      - credentials
    kind: GeneratedPassword
    listKind: GeneratedPasswordList
    plural: generatedpasswords
    singular: generatedpassword
  scope: Namespaced
  versions:
    - additionalPrinterColumns:
        - jsonPath: ".metadata.creationTimestamp"
          name: Age
          type: date
        - jsonPath: ".spec.length"
          name: Length
          type: integer
        - jsonPath: ".status.conditions[?(@.type==\"Outdated\")].status"
          name: Outdated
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
          description: "Makes a random password once, under the key `password` of a Secret of the same name."
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            spec:
              description: "Makes a random password once, under the key `password` of a Secret of the same name."
              properties:
                characters:
                  description: "Every character that may occur, each once: printable ASCII without the space. Default: letters and digits."
                  maxLength: 94
                  minLength: 16
                  pattern: "^[!-~]*$"
                  type: string
                  x-kubernetes-validations:
                    - message: "list each of the characters once"
                      rule: "self.split('').all(c, self.indexOf(c) == self.lastIndexOf(c))"
                length:
                  default: 32
                  description: "How many characters the password has."
                  format: int64
                  maximum: 1024
                  minimum: 16
                  type: integer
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
                lastHandledReconcileAt:
                  description: "The last value of the annotation reconcile.fluxcd.io/requestedAt that was handled."
                  type: string
                lastHandledRotate:
                  description: "The last value of the annotation valfold.dev/rotate that was handled. Empty if there was none, and absent until there is a Secret."
                  type: string
                notAfter:
                  description: "When a certificate expires."
                  type: string
                observedGeneration:
                  description: "The generation that the conditions describe."
                  format: int64
                  type: integer
                renewalTime:
                  description: "When a certificate will be renewed."
                  type: string
              type: object
          required:
            - spec
          type: object
      selectableFields:
        - jsonPath: ".spec.length"
      served: true
      storage: true
      subresources:
        status: {}
