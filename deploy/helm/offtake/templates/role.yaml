{{- /* A rule with no resourceNames would allow every Secret. */ -}}
{{- if .Values.readableSecrets }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "offtake.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ toJson .Values.readableSecrets }}
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "offtake.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "offtake.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "offtake.serviceAccount" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
