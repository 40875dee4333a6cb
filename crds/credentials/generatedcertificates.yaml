# Generated from src/api by `cargo run -- crds crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    kustomize.toolkit.fluxcd.io/substitute: disabled
  name: generatedcertificates.valfold.dev
spec:
  group: valfold.dev
  names:
    categories:
      - valfold
      - credentials
    kind: GeneratedCertificate
    listKind: GeneratedCertificateList
    plural: generatedcertificates
    singular: generatedcertificate
  scope: Namespaced
  versions:
    - additionalPrinterColumns:
        - jsonPath: ".metadata.creationTimestamp"
          name: Age
          type: date
        - jsonPath: ".spec.isCA"
          name: CA
          type: boolean
        - jsonPath: ".spec.issuerRef.name"
          name: Issuer
          type: string
        - jsonPath: ".status.notAfter"
          name: Expires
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
          description: "Makes a certificate and keeps it valid, under the keys `tls.crt`, `tls.key` and `ca.crt` of a Secret of the same name."
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            spec:
              description: "Makes a certificate and keeps it valid, under the keys `tls.crt`, `tls.key` and `ca.crt` of a Secret of the same name."
              properties:
                commonName:
                  description: "The subject's name. Default: the object's."
                  maxLength: 64
                  minLength: 1
                  type: string
                dnsNames:
                  description: "The host names that it is valid for. A name may start with `*.`."
                  items:
                    maxLength: 253
                    pattern: "^(\\*\\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                    type: string
                  maxItems: 256
                  type: array
                duration:
                  description: "How long it is valid. Default: 2160h, or 87600h for a CA."
                  pattern: "^([0-9]+(\\.[0-9]+)?(ms|s|m|h))+$"
                  type: string
                ipAddresses:
                  description: "The IP addresses that it is valid for."
                  items:
                    anyOf:
                      - format: ipv4
                      - format: ipv6
                    maxLength: 45
                    not:
                      pattern: "(^|[.:])0[0-9]+\\.|\\.0[0-9]+$"
                    type: string
                  maxItems: 256
                  type: array
                isCA:
                  default: false
                  description: "Whether it may sign other certificates."
                  type: boolean
                issuerRef:
                  description: "The GeneratedCertificate of this namespace that signs it. Default: it signs itself."
                  properties:
                    name:
                      description: "The name of a GeneratedCertificate with isCA."
                      maxLength: 253
                      pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
                      type: string
                  required:
                    - name
                  type: object
                renewBefore:
                  description: "How long before its expiry it is renewed. Default: a third of its lifetime."
                  pattern: "^([0-9]+(\\.[0-9]+)?(ms|s|m|h))+$"
                  type: string
              type: object
              x-kubernetes-validations:
                - message: "set duration to at least 1h"
                  rule: "!has(self.duration) || duration(self.duration) >= duration('1h')"
                - message: "set renewBefore to more than 0s and at least 30m less than duration"
                  rule: "!has(self.renewBefore) || (duration(self.renewBefore) > duration('0s') && duration(self.renewBefore) + duration('30m') <= duration(has(self.duration) ? self.duration : self.isCA ? '87600h' : '2160h'))"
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
        - jsonPath: ".spec.isCA"
        - jsonPath: ".spec.issuerRef.name"
      served: true
      storage: true
      subresources:
        status: {}
