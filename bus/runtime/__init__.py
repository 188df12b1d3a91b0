"""Private. Runs a reactor's handlers."""
