# Puts some node groups under a NodePool, which may then replace their nodes with cheaper ones.
apiVersion: tonnage.dev/v1alpha1
kind: NodeGroupClass
metadata:
  name: general
spec:
  names: [small, medium, large]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: general
spec:
  template:
    spec:
      nodeClassRef: {group: tonnage.dev, kind: NodeGroupClass, name: general}
      requirements: []
  disruption:
    consolidateAfter: 1m
    budgets:
      - nodes: 10%
