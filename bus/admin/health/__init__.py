"""Private. What is running, waiting or wrong: `status`, `work` and `doctor`. Begin with `status`."""
