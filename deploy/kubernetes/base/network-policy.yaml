apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gpuferry
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: gpuferry
  # The daemon dials nobody. Probes need no rule, since a pod's own node may always reach it.
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              gpuferry-client: "true"
      ports:
        - port: grpc
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: metrics
