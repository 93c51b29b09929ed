# It simulates and synthesises, so its nodes need no card. For a vendor's HLS, mount that read-only
# and name it in LOOPWRIGHT_TOOL_FOLDERS.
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
      - {op: replace, path: /spec/template/spec/containers/0/args/2, value: fpga}
