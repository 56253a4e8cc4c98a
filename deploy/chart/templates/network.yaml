{{- if .Values.networkPolicy.enabled }}
{{- $asJobs := eq .Values.executor "kubernetes" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
spec:
  podSelector:
    matchLabels: {{- include "plangate.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 4180 }]
      from: {{ toJson .Values.networkPolicy.from }}
    {{- if $asJobs }}
    - ports: [{ port: 4180 }]
      from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: {{ include "plangate.jobs" . }} }
    {{- end }}
{{- if $asJobs }}
---
# A Job runs a pull request's code. Nothing reaches it, and it reaches neither the database nor a node's identity.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-jobs
  namespace: {{ include "plangate.jobs" . }}
  annotations: { helm.sh/resource-policy: keep }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: plangate }
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{ port: 4180 }]
      to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: {{ .Release.Namespace | quote }} }
          podSelector:
            matchLabels: {{- include "plangate.selector" . | nindent 14 }}
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - to:
        - ipBlock: { cidr: 0.0.0.0/0, except: {{ toJson .Values.networkPolicy.jobsExcept }} }
    {{- range .Values.networkPolicy.jobsEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
