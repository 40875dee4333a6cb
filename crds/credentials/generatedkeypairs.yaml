# Generated from src/api by `cargo run -- crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    kustomize.toolkit.fluxcd.io/substitute: disabled
  name: generatedkeypairs.valfold.dev
spec:
  group: valfold.dev
  names:
    categories:
      - valfold
      - credentials
    kind: GeneratedKeyPair
    listKind: GeneratedKeyPairList
    plural: generatedkeypairs
    singular: generatedkeypair
  scope: Namespaced
  versions:
    - additionalPrinterColumns:
        - jsonPath: ".metadata.creationTimestamp"
          name: Age
          type: date
        - jsonPath: ".spec.algorithm"
          name: Algorithm
          type: string
        - jsonPath: ".spec.format"
          name: Format
          type: string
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
          description: "Makes a key pair once, under the keys `private` and `public` of a Secret of the same name."
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            spec:
              description: "Makes a key pair once, under the keys `private` and `public` of a Secret of the same name."
              properties:
                algorithm:
                  default: Ed25519
                  description: "The type of the key."
                  enum:
                    - Ed25519
                    - ECDSA
                    - RSA
                  type: string
                format:
                  default: PEM
                  description: "PEM (PKCS #8 and SubjectPublicKeyInfo), or what ssh-keygen writes."
                  enum:
                    - PEM
                    - OpenSSH
                  type: string
                size:
                  description: "In bits: 2048, 3072 (default) or 4096 for RSA; 256 (default), 384 or 521 for ECDSA."
                  format: int64
                  type: integer
              type: object
              x-kubernetes-validations:
                - message: "size is 2048, 3072 or 4096 for RSA, 256, 384 or 521 for ECDSA, and 256 for Ed25519"
                  rule: "!has(self.size) || self.size in (self.algorithm == 'RSA' ? [2048, 3072, 4096] : self.algorithm == 'ECDSA' ? [256, 384, 521] : [256])"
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
        - jsonPath: ".spec.algorithm"
        - jsonPath: ".spec.format"
      served: true
      storage: true
      subresources:
        status: {}
