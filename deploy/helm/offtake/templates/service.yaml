apiVersion: v1
kind: Service
metadata:
  {{- include "offtake.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "offtake.labels" . | nindent 4 }}
  ports:
    - { name: {{ .Values.api.scheme }}, port: {{ .Values.api.port }}, targetPort: api }
