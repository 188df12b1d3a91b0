"""Private. Keeps the latest state of each watched object on the bus."""
