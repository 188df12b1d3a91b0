"""Private. Runs handlers: against the cluster and the bus, or against fixtures."""
