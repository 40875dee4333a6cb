apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: shop, namespace: argocd}
spec:
  project: retail
  source:
    repoURL: https://git.example.com/shop.git
    path: chart
    plugin: {name: valfold}
  destination: {name: in-cluster, namespace: shop}
  syncPolicy:
    automated: {selfHeal: true}
