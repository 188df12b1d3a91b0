"""Private. One run of one handler, from the bytes of an event to a result. It imports no client.

Begin with `run`. `handling` decides whether the handler is called, and with which event.
"""
