# Scale it up where there are such nodes, and add the resource that the card's device plugin offers.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
nameSuffix: -fpga
labels:
  - pairs: {loopwright/target: fpga}
    includeSelectors: true
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/nodeSelector, value: {loopwright/target: fpga}}
      - {op: replace, path: /spec/replicas, value: 0}
