{{- $permissions := .Files.Get "permissions.yaml" | fromYaml }}
{{- $rules := dict "" .Values.extraRules }}
{{- range include "tonnage.features" . | splitList " " }}
  {{- range get $permissions . | default list }}
    {{- $namespace := eq (.in | default "") "own" | ternary $.Release.Namespace (.in | default "") }}
    {{- $verbs := $.Values.dryRun | ternary (without .verbs "create" "update" "patch" "delete") .verbs }}
    {{- if $verbs }}
      {{- $_ := set $rules $namespace (append (get $rules $namespace | default list) (set (omit . "in") "verbs" $verbs)) }}
    {{- end }}
  {{- end }}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tonnage.metadata" . | nindent 2 }}
  {{- with .Values.azure.workloadIdentity }}
  annotations:
    azure.workload.identity/client-id: {{ . | quote }}
  {{- end }}
{{- range $namespace, $granted := $rules }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $name := printf "%s-%s" $.Release.Name $.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {name: {{ $name }}{{ with $namespace }}, namespace: {{ . }}{{ end }}}
rules:
  {{- toYaml $granted | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {name: {{ $name }}{{ with $namespace }}, namespace: {{ . }}{{ end }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- if and (has "webhook" .Values.vpa.parts) (not .Values.dryRun) }}
---
apiVersion: v1
kind: Secret
metadata: {name: tonnage-webhook, namespace: {{ .Release.Namespace }}}
{{- end }}
