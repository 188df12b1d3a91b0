"""Registers the Kubeflow Pipelines proxy from any zone."""
