# For KUBEREACTOR_REGISTRATION_MODE=select. List it under `components` where you install Kubeflow Pipelines.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: wait-for-url.yaml
