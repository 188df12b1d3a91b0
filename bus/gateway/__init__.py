"""The gateway: authenticates a webhook, stores it on the bus, and only then answers."""
