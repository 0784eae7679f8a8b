apiVersion: apps/v1
kind: Deployment
metadata:
  name: upwell-consumer
spec:
  selector:
    matchLabels: &labels {app.kubernetes.io/name: upwell, app.kubernetes.io/component: consumer}
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: upwell
          args: [consumer]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
