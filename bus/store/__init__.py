"""Private. What we keep on NATS, in typed keys and values.

`tables` declares every table, and `streams` has the `Store` through which the rest reaches them.
"""
