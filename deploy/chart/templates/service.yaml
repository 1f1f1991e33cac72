apiVersion: v1
kind: Service
metadata:
  {{- include "tonnage.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "tonnage.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
    {{- if has "webhook" .Values.vpa.parts }}
    - {name: webhook, port: 443, targetPort: webhook}
    {{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tonnage.metadata" . | nindent 2 }}
    {{- range $key, $value := .Values.serviceMonitor.labels }}
    {{ $key | quote }}: {{ $value | quote }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "tonnage.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
