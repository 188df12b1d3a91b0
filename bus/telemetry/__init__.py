"""Private. Logs, traces and metrics."""
