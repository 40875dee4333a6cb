apiVersion: apps/v1
kind: Deployment
metadata:
  name: valfold
  namespace: flux-system
  labels:
    app: valfold
    app.kubernetes.io/name: valfold
spec:
  # The standby answers the webhook while the leader restarts.
  replicas: 2
  selector:
    matchLabels:
      app: valfold
  template:
    metadata:
      labels:
        app: valfold
        app.kubernetes.io/name: valfold
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: valfold
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: manager
          # hack/release puts the pushed image here. From a checkout, name yours under `images:` in an overlay.
          image: valfold
          args:
            - controller
            - --enable-leader-election
            - --events-addr=http://notification-controller.flux-system.svc/
          env:
            - name: RUNTIME_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: http-prom
              containerPort: 8080
            - name: healthz
              containerPort: 9440
          livenessProbe:
            httpGet:
              path: /healthz
              port: healthz
          readinessProbe:
            httpGet:
              path: /readyz
              port: healthz
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
