apiVersion: v1
kind: Service
metadata:
  name: gpuferry
spec:
  # Headless: a buffer lives on one daemon, so clients must see each daemon's own address.
  clusterIP: None
  selector:
    app.kubernetes.io/name: gpuferry
  ports:
    - name: grpc
      port: 7455
      targetPort: grpc
    - name: metrics
      port: 7457
      targetPort: metrics
