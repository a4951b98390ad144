# A pool of daemons, one for each GPU. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gpuferry
labels:
  - pairs:
      app.kubernetes.io/name: gpuferry
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - network-policy.yaml
images:
  - name: gpuferry
    newName: registry.example.com/gpuferry
    newTag: 0.1.0
replicas:
  - name: gpuferry
    count: 2 # the number of GPUs to serve
configMapGenerator:
  - name: gpuferry
    literals:
      - GPUFERRY_LISTEN=0.0.0.0:7455
      - GPUFERRY_HEALTH_LISTEN=0.0.0.0:7456
      - GPUFERRY_METRICS_LISTEN=0.0.0.0:7457
      - GPUFERRY_EXPOSE_MONITORING=1
      - GPUFERRY_TLS_CERT=/etc/gpuferry/credentials/tls.crt
      - GPUFERRY_TLS_KEY=/etc/gpuferry/credentials/tls.key
      - GPUFERRY_TOKEN_FILE=/etc/gpuferry/credentials/tokens
      - GPUFERRY_HOST_MEMORY_LIMIT=4GiB # Change the container's memory with it.
