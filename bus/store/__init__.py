"""Private. What we keep on NATS, in typed keys and values."""
