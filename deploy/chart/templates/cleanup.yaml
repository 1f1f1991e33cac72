{{- /* An uninstall takes the leader's rights before it can lift its holds, so this runs afterwards with its own. */}}
{{- if and .Values.provider (not .Values.dryRun) }}
{{- $name := printf "%s-cleanup" .Release.Name }}
{{- $role := printf "%s-%s-cleanup" .Release.Name .Release.Namespace }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, namespace: {{ .Release.Namespace }}, annotations: {{ toJson $hook }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $role }}, annotations: {{ toJson $hook }}}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $role }}, annotations: {{ toJson $hook }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  template:
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: OnFailure
      {{- include "tonnage.pod" . | nindent 6 }}
      affinity:
        {{- include "tonnage.nodeAffinity" . | nindent 8 }}
      containers:
        - name: cleanup
          {{- include "tonnage.container" . | nindent 10 }}
          args: [cleanup]
{{- end }}
