# A Secret, since a worker's properties often hold the broker's password.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "offtake.name" . }}-config
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "offtake.labels" . | nindent 4 }}
stringData:
  worker.properties: {{ include "offtake.properties" . | toJson }}
  jaas.conf: |
    KafkaConnect {
      org.apache.kafka.connect.rest.basic.auth.extension.PropertyFileLoginModule required
      file="/etc/offtake-users/users";
    };
