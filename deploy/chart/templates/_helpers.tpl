{{- define "tonnage.selector" -}}
app.kubernetes.io/name: tonnage
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "tonnage.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "tonnage.selector" . | nindent 2 }}
{{- end }}

{{- /* The keys of permissions.yaml that these values switch on, with spaces between. */}}
{{- define "tonnage.features" -}}
{{- if not (or .Values.provider .Values.vpa.parts) }}{{ fail "set provider, or vpa.parts, or both" }}{{ end }}
{{- if and .Values.provisioningRequests (not .Values.provider) }}{{ fail "provisioningRequests needs a provider" }}{{ end -}}
always
{{- with .Values.provider }} nodes {{ . }}{{ if ne . "simulated" }} groups{{ end }}{{ end }}
{{- range $gate, $isOn := .Values.featureGates }}{{ if $isOn }} {{ $gate }}{{ end }}{{ end }}
{{- if .Values.provisioningRequests }} provisioningRequests{{ end }}
{{- with .Values.vpa.parts }} vpa {{ join " " . }}{{ end }}
{{- end }}
