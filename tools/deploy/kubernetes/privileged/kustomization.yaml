# For clusters with no device plugin, or no user namespaces for pods. Use it in place of ../base.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - path: daemonset.yaml
