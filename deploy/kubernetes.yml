# A cluster of three workers. Build the image from the Dockerfile, and create the secret:
#
#   kubectl create secret generic offtake --from-literal=users='admin: PASSWORD'
apiVersion: v1
kind: ConfigMap
metadata:
  name: offtake
data:
  worker.properties: |
    bootstrap.servers=kafka:9092
    group.id=offtake
    config.storage.topic=offtake-configs
    offset.storage.topic=offtake-offsets
    status.storage.topic=offtake-status
    exactly.once.source.support=enabled
    listeners=http://:8083
    rest.extension.classes=org.apache.kafka.connect.rest.basic.auth.extension.BasicAuthSecurityRestExtension
    java.security.auth.login.config=/etc/offtake/jaas.conf
  jaas.conf: |
    KafkaConnect {
      org.apache.kafka.connect.rest.basic.auth.extension.PropertyFileLoginModule required
      file="/run/secrets/offtake/users";
    };
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: offtake
spec:
  replicas: 3
  selector:
    matchLabels: { app: offtake }
  template:
    metadata:
      labels: { app: offtake }
    spec:
      terminationGracePeriodSeconds: 40
      securityContext: { runAsNonRoot: true }
      containers:
        - name: worker
          image: offtake:0.1.0
          args: [distributed, /etc/offtake/worker.properties, --log-format, json]
          ports:
            - { name: api, containerPort: 8083 }
          # /health needs the password too, so the probe only connects.
          readinessProbe:
            tcpSocket: { port: api }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false }
          volumeMounts:
            - { name: config, mountPath: /etc/offtake }
            - { name: secrets, mountPath: /run/secrets/offtake }
      volumes:
        - { name: config, configMap: { name: offtake } }
        - { name: secrets, secret: { secretName: offtake } }
---
apiVersion: v1
kind: Service
metadata:
  name: offtake
spec:
  selector: { app: offtake }
  ports:
    - { port: 8083, targetPort: api }
