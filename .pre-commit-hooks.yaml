- id: kubereactor-check
  name: kubereactor check
  description: Validates Kubeflow training jobs and ShinyProxy resources.
  entry: kubereactor check --lenient
  language: python
  files: (?i)\.(ya?ml|json)$
