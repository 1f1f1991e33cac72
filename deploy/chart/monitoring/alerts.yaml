groups:
  - name: tonnage
    rules:
      - alert: TonnageDown
        expr: absent(tonnage_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica of Tonnage can be scraped."
      - alert: TonnageHasNoLeader
        expr: sum by (job, name) (leader_election_master_status and on (job, instance) tonnage_build_info{dry_run="false"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica leads, so nothing is scaled. Its log says who has the Lease."
      - alert: TonnageHasTwoLeaders
        expr: sum by (job, name) (leader_election_master_status and on (job, instance) tonnage_build_info) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Several replicas act at once. Switch leader election on, and run tonnage doctor."
      - alert: TonnagePodsStayPending
        expr: max by (job) (tonnage_oldest_pending_pod_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A pod has had no node for 15 minutes. tonnage explain pod/NAME says why."
      - alert: TonnagePoolNearLimit
        expr: max by (job, nodepool, resource_type) (karpenter_nodepools_usage / (karpenter_nodepools_limit > 0)) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "NodePool {{ $labels.nodepool }} is within a tenth of its limit on {{ $labels.resource_type }}."
      - alert: TonnageNodesStayLeaving
        expr: max by (job) (min_over_time(tonnage_leaving_nodes[2h])) > 0 unless sum by (job) (increase(karpenter_nodes_terminated_total[2h]) or increase(cluster_autoscaler_scaled_down_nodes_total[2h])) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "A drain does not end. tonnage status lists the nodes, and tonnage explain says what keeps them."
      - alert: TonnageProviderFails
        expr: sum by (job) (increase(karpenter_cloudprovider_errors_total[15m]) or increase(cluster_autoscaler_errors_total[15m]) or increase(cluster_autoscaler_failed_scale_ups_total[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Calls to the provider keep failing. The log has their causes."
      - alert: TonnageClusterUnhealthy
        expr: min by (job) (cluster_autoscaler_cluster_safe_to_autoscale and on (job, instance) leader_election_master_status == 1) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "So many nodes are unready that no group is scaled."
      - alert: TonnageWebhookDown
        expr: max by (job) (tonnage_vpa_webhook_alive and on (job, instance) tonnage_build_info{dry_run="false"}) == 0 and sum by (job) (tonnage_vpa_objects{mode!="Off"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No webhook has renewed its Lease, so no pod is sized."
