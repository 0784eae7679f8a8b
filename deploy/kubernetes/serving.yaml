apiVersion: apps/v1
kind: Deployment
metadata:
  name: upwell-serving
spec:
  selector:
    matchLabels: &labels {app.kubernetes.io/name: upwell, app.kubernetes.io/component: serving}
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: upwell
          args: [serve]
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          lifecycle:
            preStop: # until the Service has stopped sending requests here
              exec: {command: [sleep, "5"]}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
---
apiVersion: v1
kind: Service
metadata:
  name: upwell
spec:
  selector: {app.kubernetes.io/name: upwell, app.kubernetes.io/component: serving}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: upwell-serving
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: upwell, app.kubernetes.io/component: serving}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: upwell-serving
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: upwell-serving}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
