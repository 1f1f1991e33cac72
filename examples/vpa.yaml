# A Deployment that asks for too much, and its autoscaler. The status is what a recommender would have written.
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 12
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers:
        - {name: main, image: api, resources: {requests: {cpu: 2, memory: 4Gi}}}
---
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata: {name: api}
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: api}
  updatePolicy: {updateMode: "Off"} # or InPlaceOrRecreate, to have it applied
status:
  recommendation:
    containerRecommendations:
      - {containerName: main, target: {cpu: 600m, memory: 1500Mi}}
