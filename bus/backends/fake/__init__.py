"""Private. A cluster in memory, for test events and the pytest harness. Begin with `backend`."""
