# Tells Kustomize where KEDA names the Secret.
nameReference:
  - kind: Secret
    fieldSpecs:
      - {kind: TriggerAuthentication, path: spec/secretTargetRef/name}
