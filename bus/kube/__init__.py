"""Private. The only importer of the Kubernetes client. `client` makes the calls, through `transport`."""
