"""Private. Publishes Kubernetes watch events to the bus."""
