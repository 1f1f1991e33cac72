{{- if .Values.alerts }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tonnage.metadata" . | nindent 2 }}
    {{- range $key, $value := .Values.serviceMonitor.labels }}
    {{ $key | quote }}: {{ $value | quote }}
    {{- end }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tonnage.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  tonnage.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
