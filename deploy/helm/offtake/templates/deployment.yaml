{{- if kindIs "float64" .Values.image.tag }}
{{- fail "image.tag is a number, whose digits YAML may have changed; put it in quotes" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "offtake.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # A worker stops only when its successor is ready, so a wrong config takes none away.
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels:
      {{- include "offtake.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "offtake.labels" . | nindent 8 }}
      annotations:
        # A worker reads its properties at the start, so a change must replace the pods.
        checksum/config: {{ include "offtake.properties" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "offtake.serviceAccount" . }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          args: [distributed, /etc/offtake-config/worker.properties]
          env:
            - { name: OFFTAKE_SECRETS_DIR, value: /etc/offtake-secrets }
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            - { name: api, containerPort: {{ .Values.api.port }} }
            - { name: probes, containerPort: {{ .Values.probePort }} }
          # Ready means a member of its group. A restart cannot bring a broker back, so the other
          # two ask only whether the worker's threads run.
          readinessProbe:
            httpGet: { port: probes, path: /health }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { port: probes, path: "/health?live" }
            periodSeconds: 10
            timeoutSeconds: 5
          # Config providers are asked before anything listens, and may be slow.
          startupProbe:
            httpGet: { port: probes, path: "/health?live" }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/offtake-config, readOnly: true }
            {{- if .Values.api.usersSecret }}
            - { name: users, mountPath: /etc/offtake-users, readOnly: true }
            {{- end }}
            {{- range $index, $secret := .Values.secrets }}
            - { name: secret-{{ $index }}, mountPath: /etc/offtake-secrets/kubernetes/{{ $secret }}, readOnly: true }
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - { name: config, secret: { secretName: {{ include "offtake.name" . }}-config } }
        {{- with .Values.api.usersSecret }}
        - { name: users, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- range $index, $secret := .Values.secrets }}
        - { name: secret-{{ $index }}, secret: { secretName: {{ quote $secret }} } }
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
