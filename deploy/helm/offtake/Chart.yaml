apiVersion: v2
name: offtake
description: A cluster of Offtake workers
version: 0.1.0
appVersion: 0.1.0
# For the disruption budget's unhealthyPodEvictionPolicy.
kubeVersion: ">=1.27.0-0"
