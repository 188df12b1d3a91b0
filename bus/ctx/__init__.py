"""Private. The `ctx` that a handler gets. It imports no client.

`context` turns each call into an effect, and `pipeline` checks it, has a backend perform it, and records it.
"""
