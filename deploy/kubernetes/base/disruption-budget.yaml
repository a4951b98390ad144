apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpuferry
spec:
  maxUnavailable: 1
  # A daemon on a broken GPU must not hold up the drain of its node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuferry
