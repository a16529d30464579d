# It has no role. It is there for a cloud's or a registry's settings to name.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vmm
automountServiceAccountToken: false
