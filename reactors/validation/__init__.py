"""Flags objects that the API server admits but that cannot work."""
