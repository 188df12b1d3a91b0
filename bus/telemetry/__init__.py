"""Private. Logs, traces, metrics and probes."""
