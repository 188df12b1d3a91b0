"""Private. Logs, metrics and traces, with a module for each. `sdk` is loaded only if they are exported."""
