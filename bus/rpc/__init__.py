"""Private. Questions that one process asks another over NATS. Nothing here is stored.

`protocol` sends and serves all of them. `presence`, `progress` and `previews` are the questions.
"""
