{{- define "offtake.name" -}}
{{- if contains "offtake" .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ .Release.Name }}-offtake
{{- end -}}
{{- end -}}

{{- define "offtake.labels" -}}
app.kubernetes.io/name: offtake
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "offtake.metadata" -}}
name: {{ include "offtake.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "offtake.labels" . | nindent 2 }}
{{- end -}}

{{- define "offtake.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "offtake.name" .) | quote }}
{{- end -}}

{{/* The last value of a key counts, so the user's file can replace only what stands before it. */}}
{{- define "offtake.properties" -}}
{{- $name := include "offtake.name" . -}}
{{- $service := printf "%s.%s" $name .Release.Namespace -}}
# A mesh's sidecar calls from loopback, with the Service's name as the Host.
rest.allowed.hosts={{ $name }},{{ $service }},{{ $service }}.svc,{{ $service }}.svc.cluster.local

{{ .Values.worker | required "give the worker's properties with --set-file worker=FILE" | trimPrefix "\ufeff" }}

listeners={{ .Values.api.scheme }}://:{{ .Values.api.port }}
probe.listeners=http://:{{ .Values.probePort }}
{{- if .Values.api.usersSecret }}
rest.extension.classes=org.apache.kafka.connect.rest.basic.auth.extension.BasicAuthSecurityRestExtension
java.security.auth.login.config=/etc/offtake-config/jaas.conf
{{- end }}
{{ end -}}
