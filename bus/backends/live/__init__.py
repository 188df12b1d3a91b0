"""Private. Effects on the real cluster, the bus and outside services. Begin with `backend`."""
