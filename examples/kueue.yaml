# A queue that admits a Job only once Tonnage has ready nodes for all of its pods, and one such Job.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ProvisioningRequestConfig
metadata: {name: whole-job}
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  parameters: {ValidUntilSeconds: "1800"}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata: {name: whole-job}
spec:
  controllerName: kueue.x-k8s.io/provisioning-request
  parameters: {apiGroup: kueue.x-k8s.io, kind: ProvisioningRequestConfig, name: whole-job}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: any}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: batch}
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks: [{name: whole-job}]
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: any
          resources: [{name: cpu, nominalQuota: 100}, {name: memory, nominalQuota: 400Gi}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: batch}
spec: {clusterQueue: batch}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: training
  labels: {kueue.x-k8s.io/queue-name: batch}
spec:
  suspend: true
  parallelism: 4
  completions: 4
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: trainer, resources: {requests: {cpu: 3, memory: 4Gi}}}
