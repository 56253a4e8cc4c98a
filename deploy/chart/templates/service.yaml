{{- $asJobs := eq .Values.executor "kubernetes" }}
{{- $settings := dict
  "PLANGATE_REPOS" (required "set repos, such as acme/infra" .Values.repos)
  "PLANGATE_LISTEN" "0.0.0.0:4180"
  "PLANGATE_DATA_DIR" "/var/lib/plangate"
  "PLANGATE_WORK_DIR" "/var/lib/plangate/work"
  "PLANGATE_SERVER_CONFIG" "/etc/plangate/server.yaml"
  "PLANGATE_APPLY_TIMEOUT" (printf "%dm" (int .Values.applyTimeoutMinutes))
  "PLANGATE_EXECUTOR" .Values.executor
}}
{{- if $asJobs }}
{{- $settings = merge $settings (dict
  "PLANGATE_JOB_IMAGE" .Values.image
  "PLANGATE_JOB_NAMESPACE" (include "plangate.jobs" . | trimAll "\"")
  "PLANGATE_JOB_URL" (printf "http://%s.%s.svc:4180" .Release.Name .Release.Namespace)
  "PLANGATE_JOB_POD" "/etc/plangate/pod.yaml"
  "PLANGATE_PASS_ENV" (join "," .Values.jobs.passEnv))
}}
{{- end }}
{{- $instead := dict
  "PLANGATE_APPLY_TIMEOUT" "set applyTimeoutMinutes, which also gives pods the time to stop"
  "PLANGATE_EXECUTOR" "set executor, which also makes the roles"
  "PLANGATE_LISTEN" "the probes and the Service need port 4180"
}}
{{- if $asJobs }}
{{- $_ := set $instead "PLANGATE_PASS_ENV" "add to jobs.passEnv, which has workload identity's variables" }}
{{- end }}
{{- range $name, $_ := .Values.settings }}
{{- if hasKey $instead $name }}
{{- fail (printf "settings cannot have %s: %s" $name (get $instead $name)) }}
{{- else if regexMatch "^PLANGATE_(DATABASE_URL|(.*_)?(KEY|TOKEN|SECRET))$" $name }}
{{- fail (printf "settings cannot have %s: put it into the Secret" $name) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
automountServiceAccountToken: {{ $asJobs }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {{- include "plangate.selector" . | nindent 4 }}
  ports:
    - { name: http, port: 4180, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "plangate.selector" . | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: {{- include "plangate.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "plangate.selector" . | nindent 8 }}
      annotations:
        plangate/settings: {{ include (print .Template.BasePath "/settings.yaml") . | sha256sum | quote }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      # Kubernetes would otherwise set variables whose names begin as plangate's do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add (mul .Values.applyTimeoutMinutes 60) 300 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "plangate.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: plangate
          image: {{ include "plangate.image" . }}
          args: [serve]
          ports:
            - { name: http, containerPort: 4180 }
          envFrom:
            - secretRef: { name: {{ .Values.secret | quote }} }
          env:
            # By name too: without them a pod would begin a database of its own, and lose it.
            {{- range list "PLANGATE_DATABASE_URL" "PLANGATE_SEAL_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: { name: {{ $.Values.secret | quote }}, key: {{ . }} }
            {{- end }}
            {{- range $name, $value := mergeOverwrite $settings .Values.settings }}
            {{- if ne (toString $value) "" }}
            - { name: {{ $name | quote }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }} }
            {{- end }}
            {{- end }}
          # Requests still come until the ingress has heard that the pod is going.
          lifecycle:
            preStop:
              exec: { command: [sleep, "10"] }
          # A migration comes before the first answer.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/plangate }
            - { name: tmp, mountPath: /tmp }
            - { name: settings, mountPath: /etc/plangate, readOnly: true }
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        - { name: settings, configMap: { name: {{ .Release.Name }} } }
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
