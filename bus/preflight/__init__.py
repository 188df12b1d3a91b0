"""Private. What a process checks against the cluster when it starts. Each module is one check."""
