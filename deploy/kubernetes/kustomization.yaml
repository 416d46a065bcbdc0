# Before `kubectl apply --kustomize deploy/kubernetes`: name your image below, write secrets.env, and create the
# claim `shardfeed-data` on your data. docs/deployment.md has the commands.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shardfeed
resources:
  - redis.yaml
  - coordinator.yaml
  - worker.yaml
images:
  - name: shardfeed
    newName: registry.example.com/shardfeed
    newTag: 0.1.0
secretGenerator:
  # Holds token, read-token and redis-password. It is not in the repository, so there is no default to forget to change.
  - name: shardfeed
    envs: [secrets.env]
generatorOptions:
  disableNameSuffixHash: true # training jobs refer to it by name
