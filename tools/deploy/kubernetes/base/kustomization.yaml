# Use this from a kustomization of your own, which sets the image and the settings, and make the
# Secrets vmm-fleet and vmm-bucket yourself. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: vmm
resources:
  - namespace.yaml
  - priority.yaml
  - account.yaml
  - daemonset.yaml
  - service.yaml
# Its name ends in a hash of its contents, so a changed setting starts a rolling update.
configMapGenerator:
  - name: vmm-settings
    literals:
      - VMM_STORE=
      - VMM_IMAGES=
      - VMM_SERVE_OPTIONS=
