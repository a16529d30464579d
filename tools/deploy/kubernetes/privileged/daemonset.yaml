# A privileged container has the node's devices and a whole /proc. Its user is still not root, and
# so has no capability.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: vmm
spec:
  template:
    spec:
      hostUsers: true
      initContainers:
        # A patch puts what it names first, so this keeps the order.
        - name: own-store
        - name: doctor
          securityContext:
            privileged: true
            allowPrivilegeEscalation: true # Kubernetes allows nothing else here
            procMount: Default
          resources:
            limits: null
      containers:
        - name: serve
          securityContext:
            privileged: true
            allowPrivilegeEscalation: true
            procMount: Default
          resources:
            limits: null
