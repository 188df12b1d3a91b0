"""Each module adds its commands through `register(app)`, and imports clients only when one runs."""
