# Either replica can say how much work is due, for an autoscaler.
apiVersion: v1
kind: Service
metadata: {name: kubereactor-bridge, namespace: kubereactor}
spec:
  selector: {app.kubernetes.io/name: kubereactor-bridge}
  ports: [{name: http, port: 9464, targetPort: http}]
