apiVersion: v1
kind: Namespace
metadata:
  name: vmm
  labels:
    # The stricter levels allow neither a hostPath nor user namespaces inside the container.
    pod-security.kubernetes.io/enforce: privileged
