# A job with a daemon of its own, which it reaches through shared memory. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
images:
  - name: gpuferry
    newName: registry.example.com/gpuferry
    newTag: 0.1.0
