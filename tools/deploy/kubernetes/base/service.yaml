# Any host takes any request, and forwards it if another has the sandbox.
apiVersion: v1
kind: Service
metadata:
  name: vmm
spec:
  selector:
    app.kubernetes.io/name: vmm
  ports:
    - name: api
      port: 8790
      targetPort: api
