# The secret `loopwright` is made apart from these files: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: loopwright
resources:
  - namespace.yaml
  - network-policies.yaml
  - postgres.yaml
  - redis.yaml
  - migrate.yaml
  - api.yaml
  - reconciler.yaml
  - trainer.yaml
  - static-worker.yaml
  - workers/cpu
  - workers/gpu
  - workers/fpga
images:
  - name: loopwright
    newTag: latest
  - name: loopwright-cuda
    newTag: latest
