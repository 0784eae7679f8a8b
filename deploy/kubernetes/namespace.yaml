apiVersion: v1
kind: Namespace
metadata:
  name: upwell
  labels:
    pod-security.kubernetes.io/enforce: restricted
