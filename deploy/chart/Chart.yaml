apiVersion: v2
name: tonnage
description: A Kubernetes autoscaler for nodes and pods, which buys the cheapest nodes that fit
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
