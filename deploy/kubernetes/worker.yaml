apiVersion: apps/v1
kind: Deployment
metadata:
  name: upwell-worker
spec:
  replicas: 1 # one refreshes at a time
  selector:
    matchLabels: &labels {app.kubernetes.io/name: upwell, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: upwell
          args: [worker]
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
