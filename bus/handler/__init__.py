"""Private. One run of one handler. It imports no client."""
