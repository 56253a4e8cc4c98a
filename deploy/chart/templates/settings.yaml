apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  server.yaml: {{ toYaml .Values.serverConfig | quote }}
  {{- range $name, $text := .Values.files }}
  {{ $name | quote }}: {{ $text | quote }}
  {{- end }}
  pod.yaml: |
    metadata:
      labels: {{ toJson .Values.jobs.labels }}
    spec:
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.jobs.nodeSelector }}
      tolerations: {{ toJson .Values.jobs.tolerations }}
      volumes: {{ toJson .Values.volumes }}
      containers:
        - name: run
          resources: {{ toJson .Values.jobs.resources }}
          volumeMounts: {{ toJson .Values.volumeMounts }}
