"""Private. One reactor process."""
