"""Private. The process that authenticates a webhook, stores it on the bus, and only then answers.

Begin with `service`.
"""
