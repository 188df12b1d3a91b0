"""Private. What every long-lived process needs: signals, tasks and probes. Begin with `main`."""
