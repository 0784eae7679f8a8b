# Scales the consumers on the lag that serving reports, so KEDA needs no Kafka account.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: upwell-consumer
spec:
  scaleTargetRef: {name: upwell-consumer}
  minReplicaCount: 1
  maxReplicaCount: 6 # one for each partition
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: 600} # each change rebalances the group
  triggers:
    - type: metrics-api
      metadata:
        url: http://upwell.upwell.svc:8080/v1/metrics?minutes=1
        valueLocation: now.lag:events
        targetValue: "10000" # waiting events for each consumer
        authMode: bearer
      authenticationRef: {name: upwell}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: upwell
spec:
  secretTargetRef:
    - {parameter: token, name: upwell, key: METRICS_KEY}
