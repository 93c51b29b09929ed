# Scale it up where there are such nodes. Its image is that of Dockerfile.cuda.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
nameSuffix: -gpu
labels:
  - pairs: {loopwright/target: gpu}
    includeSelectors: true
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/nodeSelector, value: {loopwright/target: gpu}}
      - {op: replace, path: /spec/replicas, value: 0}
      - {op: replace, path: /spec/template/spec/containers/0/image, value: loopwright-cuda}
      - {op: replace, path: /spec/template/spec/containers/0/args/2, value: cuda}
      - {op: add, path: /spec/template/spec/containers/0/resources/limits/nvidia.com~1gpu, value: 1}
      - op: add
        path: /spec/template/spec/tolerations/-
        value: {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
