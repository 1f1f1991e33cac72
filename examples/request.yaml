# Room for a whole training job: one leader and eight workers, or nothing.
apiVersion: v1
kind: PodTemplate
metadata: {name: leader}
template:
  spec:
    containers:
      - {name: main, image: trainer, resources: {requests: {cpu: 1, memory: 2Gi}}}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: worker}
template:
  spec:
    containers:
      - {name: main, image: trainer, resources: {requests: {cpu: 7, memory: 24Gi}}}
---
apiVersion: autoscaling.x-k8s.io/v1
kind: ProvisioningRequest
metadata: {name: training}
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  parameters: {ValidUntilSeconds: "1800"}
  podSets:
    - {podTemplateRef: {name: leader}, count: 1}
    - {podTemplateRef: {name: worker}, count: 8}
