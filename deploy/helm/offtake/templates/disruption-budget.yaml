apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "offtake.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # While Kafka is away no worker is ready, and that must not hold up the drain of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "offtake.labels" . | nindent 6 }}
