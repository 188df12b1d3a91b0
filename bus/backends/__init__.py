"""Private. What stands behind `ctx`."""
