"""Private. The only importer of the NATS client."""
