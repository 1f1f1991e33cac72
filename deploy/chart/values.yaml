image:
  # Build it from the Containerfile, and push it to a registry of yours.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# simulated, azure, clusterapi or externalgrpc. It may be empty if vpa.parts is not.
provider: ""
# Such as {NodeOverlay: true}.
featureGates: {}
provisioningRequests: false
# Only report what would be done. The roles then allow nothing but reading.
dryRun: false

vpa:
  # Any of recommender, webhook, updater and planner.
  parts: []

nodeGroups:
  # Each as for --nodes, and for --node-group-auto-discovery.
  named: []
  discovery: []
  # A Secret whose key `config` is the --cloud-config. All of its keys are mounted under /cloud.
  cloudConfigSecret: ""

azure:
  # The client ID of a managed identity that trusts this release's ServiceAccount.
  workloadIdentity: ""
  subscriptionId: ""
  resourceGroup: ""

extraArgs: []
extraEnv: []
# For a custom kind that a CapacityBuffer's scalableRef names, or a Lease that extraArgs rename or move.
extraRules: []

replicas: 2
priorityClassName: system-cluster-critical
resources:
  requests: {cpu: 200m, memory: 256Mi}
nodeSelector: {}
tolerations: []

serviceMonitor:
  enabled: false
  labels: {}
# A PrometheusRule with monitoring/alerts.yaml. It gets the ServiceMonitor's labels.
alerts: false
# A ConfigMap with monitoring/dashboard.json, labelled for Grafana's sidecar.
dashboard: false
