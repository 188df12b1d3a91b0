"""Reports the runs of Armada pods, and keeps the latest state of each."""
