"""Private. The only importer of the NATS client. Begin with `connection`, and then `stream`."""
