"""`./dev bench`: kubereactor against kopf, on the sandbox."""
