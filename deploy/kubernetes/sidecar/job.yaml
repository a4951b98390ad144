# The containers of a pod have one network namespace, which is all that shared memory needs: no
# volume, /dev/shm or common user. The daemon's API is on the pod's loopback only.
apiVersion: batch/v1
kind: Job
metadata:
  name: gpuferry-sidecar
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false # They would define variables with the daemon's prefix.
      nodeSelector:
        kubernetes.io/arch: amd64
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: gpuferryd
          image: gpuferry
          restartPolicy: Always # A sidecar: it is up before the program, and stops after it.
          args:
            - --health-listen=0.0.0.0:7456
            - --expose-monitoring
            - --host-memory-limit=4GiB
            - --max-streams=64
            - --identity-max-calls=64
          resources:
            requests:
              cpu: 2
            limits:
              memory: 7Gi # Shared buffers count against this container, not the program's.
              nvidia.com/gpu: 1
          startupProbe:
            grpc:
              port: 7456
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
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
            - name: tmp
              mountPath: /tmp
      containers:
        # Put your own program here. Its image needs no CUDA.
        - name: program
          image: gpuferry
          command: [gpuferry, --transport, shared, fma, "1,2,3", "4,5,6", "7,8,9"]
          env:
            # NVIDIA's base images ask for every GPU of the node, past the device plugin.
            - name: NVIDIA_VISIBLE_DEVICES
              value: void
          resources:
            requests:
              cpu: 1
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      volumes:
        - name: tmp
          emptyDir:
            sizeLimit: 64Mi
