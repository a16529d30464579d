apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: vmm
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: vmm
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 1
      maxSurge: 0 # a store has one server at a time
  template:
    metadata:
      labels:
        app.kubernetes.io/name: vmm
    spec:
      nodeSelector:
        kubernetes.io/os: linux
        vmm/host: "true"
      priorityClassName: vmm
      serviceAccountName: vmm
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Every running sandbox is paused and pushed in this time. What still runs then is killed.
      terminationGracePeriodSeconds: 900
      hostUsers: false # procMount needs it
      securityContext:
        runAsNonRoot: true
        runAsUser: 10790
        runAsGroup: 10790
        fsGroup: 10790 # for the Secret's files
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # The kubelet makes a hostPath for root, and fsGroup does not apply to one.
        - name: own-store
          image: vmm
          command: [chown, "10790:10790", /var/lib/vmm]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [CHOWN]
          volumeMounts:
            - {name: store, mountPath: /var/lib/vmm}
        # A node that cannot run or jail a guest never joins, and this container's log says why.
        - name: doctor
          image: vmm
          command: [vmm, doctor]
          securityContext: &jailer
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            # The runtime's profiles forbid the namespaces and mounts that the jail is made of.
            seccompProfile:
              type: Unconfined
            appArmorProfile:
              type: Unconfined
            # A gateway sets /proc/sys/net in its own network namespace.
            procMount: Unmasked
          resources:
            limits: &devices
              devices.kubevirt.io/kvm: 1
              devices.kubevirt.io/tun: 1
          volumeMounts:
            - {name: store, mountPath: /var/lib/vmm}
        - name: pull
          image: vmm
          command: [vmm-pod, pull]
          envFrom: &settings
            - configMapRef: {name: vmm-settings}
            - secretRef: {name: vmm-bucket}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: store, mountPath: /var/lib/vmm}
      containers:
        - name: serve
          image: vmm
          command: [vmm-pod, serve]
          args:
            - --keys=/etc/vmm/keys
            - --store-key=/etc/vmm/store-key
            # Refuses new sandboxes before the kubelet would start to evict.
            - --min-free-mem=1G
            # A drain waits for builds, and must end within the grace period.
            - --build-seconds=600
          envFrom: *settings
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: api, containerPort: 8790}
          securityContext: *jailer
          resources:
            # Guests count as this container's memory. At a limit the kernel would kill them all.
            requests:
              cpu: 1
              memory: 2Gi
            limits: *devices
          readinessProbe:
            httpGet: {path: /health, port: api}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # Not /health, which fails on every host at once while the bucket is away.
          livenessProbe:
            tcpSocket: {port: api}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 30
          lifecycle:
            # Until the Service has stopped sending requests here.
            preStop:
              sleep: {seconds: 5}
          volumeMounts:
            - {name: store, mountPath: /var/lib/vmm}
            - {name: fleet, mountPath: /etc/vmm, readOnly: true}
      volumes:
        # It outlives the pod: it has the host's identity, its cache, and what was not pushed.
        - name: store
          hostPath: {path: /var/lib/vmm, type: DirectoryOrCreate}
        - name: fleet
          secret:
            secretName: vmm-fleet
            defaultMode: 0440
