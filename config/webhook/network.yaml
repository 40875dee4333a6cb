apiVersion: v1
kind: Service
metadata:
  name: valfold-webhook
  namespace: flux-system
spec:
  selector:
    app: valfold
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
# Flux's policies close the namespace. The API server is no Pod, so no selector can name it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: valfold-webhook
  namespace: flux-system
spec:
  podSelector:
    matchLabels:
      app: valfold
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 9443
    # Flux's own policy opens the metrics like this. Without Flux's, this policy would close them.
    - from:
        - namespaceSelector: {}
      ports:
        - port: 8080
