"""Kubernetes objects that run the bridge or a reactor, derived from its declaration."""
