# The text of a distributed worker's properties. Give your file with --set-file worker=worker.properties.
# The chart sets `listeners` and `probe.listeners`.
worker: ""

replicas: 3

# No image is published. Build one from the Dockerfile, and push it to a registry of yours.
image:
  repository: offtake
  # The default is the chart's appVersion.
  tag: ""
  # As in a pod: [{name: registry-login}]
  pullSecrets: []

api:
  port: 8083
  # With https, the worker's properties must name a key store.
  scheme: http
  # A Secret whose key `users` has a line `name: password` for each user. With "", whoever reaches
  # the API can read every config and start connectors.
  usersSecret: offtake-users

# Serves /health and /metrics without a login. The Service leaves it out.
probePort: 8084

# Secrets to mount. A config refers to a key of one as ${secret:kubernetes:NAME/KEY}, or names the
# file /etc/offtake-secrets/kubernetes/NAME/KEY.
secrets: []

# Secrets of this namespace that the workers may read from Kubernetes's API, which is how Strimzi's
# KubernetesSecretConfigProvider gets them. With none, no Role is made.
readableSecrets: []

serviceAccount:
  create: true
  # The default is the name of the Deployment.
  name: ""
  # For workload identity, such as eks.amazonaws.com/role-arn or iam.gke.io/gcp-service-account.
  annotations: {}

# At least task.shutdown.graceful.timeout.ms and 40 s, so that a worker can commit after its drain.
terminationGracePeriodSeconds: 45

# Records in flight may take half of the memory limit; see worker.buffer.bytes.
resources:
  requests: { cpu: 500m, memory: 256Mi }
  limits: { memory: 1Gi }

# These go into the pod as they are.
env: []
envFrom: []
volumes: []
volumeMounts: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
