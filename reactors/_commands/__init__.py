"""Commands that reactors add. Each module has `register(app)`, and imports clients only when one runs."""
