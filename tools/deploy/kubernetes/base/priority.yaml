apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: vmm
value: 1000000
description: A node under pressure evicts vmm last, since that ends every sandbox that runs there.
