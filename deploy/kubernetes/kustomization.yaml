apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: upwell

images:
  - name: upwell
    newName: registry.example.com/upwell
    newTag: 0.1.0

resources:
  - namespace.yaml
  - consumer.yaml
  - worker.yaml
  - serving.yaml
  - autoscaling.yaml # needs KEDA

patches:
  - path: pod.yaml
    target: {kind: Deployment}

# Their names carry a hash of their contents, so a change restarts the pods.
configMapGenerator:
  - name: upwell
    files: [upwell.toml]
secretGenerator:
  - name: upwell
    envs: [secrets.env]
configurations:
  - references.yaml
