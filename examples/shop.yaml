# An online shop of 96 pods, with the kinds of rule that real applications have.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
# Takes room on every node.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: log-agent, namespace: shop}
spec:
  selector: {matchLabels: {app: log-agent}}
  template:
    metadata: {labels: {app: log-agent}}
    spec:
      containers:
      - {name: log-agent, image: log-agent, resources: {requests: {cpu: 100m, memory: 200Mi}}}
---
# Even over the zones, with a sidecar in each pod.
apiVersion: apps/v1
kind: Deployment
metadata: {name: storefront, namespace: shop}
spec:
  replicas: 24
  selector: {matchLabels: {app: storefront}}
  template:
    metadata: {labels: {app: storefront}}
    spec:
      initContainers:
      - {name: proxy, image: proxy, restartPolicy: Always, resources: {requests: {cpu: 100m, memory: 128Mi}}}
      containers:
      - {name: storefront, image: storefront, resources: {requests: {cpu: 500m, memory: 768Mi}}}
      topologySpreadConstraints:
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        whenUnsatisfiable: DoNotSchedule
        labelSelector: {matchLabels: {app: storefront}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: catalog, namespace: shop}
spec:
  replicas: 18
  selector: {matchLabels: {app: catalog}}
  template:
    metadata: {labels: {app: catalog}}
    spec:
      initContainers:
      - {name: proxy, image: proxy, restartPolicy: Always, resources: {requests: {cpu: 100m, memory: 128Mi}}}
      containers:
      - {name: catalog, image: catalog, resources: {requests: {cpu: 750m, memory: 1Gi}}}
      topologySpreadConstraints:
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        whenUnsatisfiable: DoNotSchedule
        labelSelector: {matchLabels: {app: catalog}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout, namespace: shop}
spec:
  replicas: 9
  selector: {matchLabels: {app: checkout}}
  template:
    metadata: {labels: {app: checkout}}
    spec:
      initContainers:
      - {name: proxy, image: proxy, restartPolicy: Always, resources: {requests: {cpu: 100m, memory: 128Mi}}}
      containers:
      - {name: checkout, image: checkout, resources: {requests: {cpu: 1, memory: 2Gi}}}
      topologySpreadConstraints:
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        whenUnsatisfiable: DoNotSchedule
        labelSelector: {matchLabels: {app: checkout}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: search, namespace: shop}
spec:
  replicas: 6
  selector: {matchLabels: {app: search}}
  template:
    metadata: {labels: {app: search}}
    spec:
      containers:
      - {name: search, image: search, resources: {requests: {cpu: 2, memory: 12Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: recommender, namespace: shop}
spec:
  replicas: 4
  selector: {matchLabels: {app: recommender}}
  template:
    metadata: {labels: {app: recommender}}
    spec:
      containers:
      - {name: recommender, image: recommender, resources: {requests: {cpu: 6, memory: 14Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: image-resizer, namespace: shop}
spec:
  replicas: 20
  selector: {matchLabels: {app: image-resizer}}
  template:
    metadata: {labels: {app: image-resizer}}
    spec:
      containers:
      - {name: image-resizer, image: image-resizer, resources: {requests: {cpu: 1500m, memory: 1Gi}}}
---
# Never two on one node.
apiVersion: apps/v1
kind: Deployment
metadata: {name: cache, namespace: shop}
spec:
  replicas: 4
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      containers:
      - {name: cache, image: cache, resources: {requests: {cpu: 500m, memory: 8Gi}}}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector: {matchLabels: {app: cache}}
---
# On a node that has a cache.
apiVersion: apps/v1
kind: Deployment
metadata: {name: cart, namespace: shop}
spec:
  replicas: 8
  selector: {matchLabels: {app: cart}}
  template:
    metadata: {labels: {app: cart}}
    spec:
      containers:
      - {name: cart, image: cart, resources: {requests: {cpu: 250m, memory: 512Mi}}}
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector: {matchLabels: {app: cache}}
---
# Never two in one zone.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: orders-db, namespace: shop}
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: orders-db}}
  template:
    metadata: {labels: {app: orders-db}}
    spec:
      containers:
      - {name: orders-db, image: orders-db, resources: {requests: {cpu: 4, memory: 24Gi}}}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: topology.kubernetes.io/zone
            labelSelector: {matchLabels: {app: orders-db}}
