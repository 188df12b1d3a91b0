"""Private. The process that keeps the latest state of each watched object on the bus.

Begin with `service`. `watcher` follows one watch, and `publisher` writes its events.
"""
