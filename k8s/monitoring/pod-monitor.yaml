apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: api
spec:
  selector:
    matchLabels: {app: api}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      authorization:
        credentials: {name: loopwright-metrics, key: token}
