"""Private. Writing a reactor: its first files, and a reload on each save. Begin with `session`."""
