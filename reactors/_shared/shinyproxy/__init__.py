"""How a ShinyProxy server reads its configuration, for `validation` and `recycling`."""
