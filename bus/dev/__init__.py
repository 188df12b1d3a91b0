"""Private. Writing a reactor: its first files, and running it with a reload on each save."""
