{{- define "plangate.selector" -}}
app.kubernetes.io/name: plangate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: service
{{- end }}

{{- define "plangate.jobs" -}}
{{- $namespace := .Values.jobs.namespace | default (printf "%s-jobs" .Release.Namespace) }}
{{- if eq $namespace .Release.Namespace }}
{{- fail "jobs.namespace must not be the service's own: a Job there could mount its secrets" }}
{{- end }}
{{- $namespace | quote }}
{{- end }}

{{- define "plangate.image" -}}
{{ required "set image to one built from deploy/Containerfile" .Values.image | quote }}
{{- end }}
