# Apart from the rest, since only a cluster with the Prometheus Operator knows this kind.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: loopwright
resources: [pod-monitor.yaml]
