"""Each module adds its commands through `register(app)`, and imports clients only when one runs."""

COMPLETING = "_KUBEREACTOR_COMPLETE"
"""The variable by which a shell asks for completions."""
