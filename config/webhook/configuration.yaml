# valfold fills in each caBundle. Leave it out here, so that applying this again keeps it.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: valfold-webhook
webhooks:
  - name: helmreleases.valfold.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: valfold-webhook, namespace: flux-system}
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: NoneOnDryRun
    rules:
      - apiGroups: [helm.toolkit.fluxcd.io]
        apiVersions: [v2]
        resources: [helmreleases]
        operations: [CREATE, UPDATE]
    matchConditions:
      - name: applied-by-flux-or-a-set
        expression: |-
          request.?options.?fieldManager.orValue('') in ['kustomize-controller', 'valfold-set', 'valfold-probe']
  - name: kustomizations.valfold.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: valfold-webhook, namespace: flux-system}
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: NoneOnDryRun
    rules:
      - apiGroups: [kustomize.toolkit.fluxcd.io]
        apiVersions: [v1]
        resources: [kustomizations/status]
        operations: [UPDATE]
    matchConditions:
      # The new object has not been validated yet, so any of its fields may have any type.
      - name: health-checks-begin
        expression: |-
          [oldObject, object].map(it,
            has(it.status) && type(it.status) == map &&
            has(it.status.conditions) && type(it.status.conditions) == list &&
            it.status.conditions.exists(c,
              type(c) == map && has(c.type) && has(c.reason) && has(c.message) &&
              c.type == 'Reconciling' && c.reason == 'Progressing' &&
              type(c.message) == string && c.message.startsWith('Running health checks'))
          ) == [false, true]
  - name: charts.valfold.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: valfold-webhook, namespace: flux-system}
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: NoneOnDryRun
    rules:
      - apiGroups: [source.toolkit.fluxcd.io]
        apiVersions: [v1]
        resources: [ocirepositories, ocirepositories/status, helmcharts, helmcharts/status, externalartifacts/status]
        operations: [UPDATE]
    matchConditions:
      - name: a-new-artifact-or-a-dry-run-of-an-edit
        expression: |-
          request.?dryRun.orValue(false)
            ? request.?options.?fieldManager.orValue('') == 'kustomize-controller' && object.spec != oldObject.spec
            : object.?status.?artifact.?digest.orValue('') != oldObject.?status.?artifact.?digest.orValue('')
