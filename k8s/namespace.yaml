apiVersion: v1
kind: Namespace
metadata:
  name: loopwright
  labels:
    pod-security.kubernetes.io/enforce: restricted
