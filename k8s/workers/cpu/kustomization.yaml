# Copy this folder for each further kind of machine.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
nameSuffix: -cpu
labels:
  - pairs: {loopwright/target: cpu}
    includeSelectors: true
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/nodeSelector, value: {loopwright/target: cpu}}
