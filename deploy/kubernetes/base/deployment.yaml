apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuferry
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuferry
  minReadySeconds: 30 # Clients find a new daemon through DNS before the next one goes.
  strategy:
    rollingUpdate:
      # An extra pod would wait for a GPU that only an old pod can free.
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuferry
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would define variables with the daemon's prefix.
      terminationGracePeriodSeconds: 20 # longer than --drain-timeout
      nodeSelector:
        kubernetes.io/arch: amd64
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: gpuferry
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: gpuferryd
          image: gpuferry
          envFrom:
            - configMapRef:
                name: gpuferry
          ports:
            - name: grpc
              containerPort: 7455
            - name: health
              containerPort: 7456
            - name: metrics
              containerPort: 7457
          resources:
            requests:
              cpu: 4 # No limit, because throttling stalls transfers.
            limits:
              memory: 16Gi # --host-memory-limit plus 12 GiB; the request follows it
              nvidia.com/gpu: 1
          # The kubelet's gRPC probes cannot use TLS, so they have a port of their own.
          startupProbe:
            grpc:
              port: 7456
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          readinessProbe:
            grpc:
              port: 7456
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          # Patient, because a restart loses every buffer. The daemon exits by itself on a GPU fault.
          livenessProbe:
            grpc:
              port: 7456
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # No subPath, which would miss a rotation.
            - name: credentials
              mountPath: /etc/gpuferry/credentials
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: credentials
          projected:
            defaultMode: 0440
            sources:
              - secret:
                  name: gpuferry-tls # tls.crt and tls.key
              - secret:
                  name: gpuferry-tokens # tokens
        - name: tmp
          emptyDir:
            sizeLimit: 64Mi
