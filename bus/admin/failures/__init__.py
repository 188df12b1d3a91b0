"""Private. Listing, replaying and purging dead letters. Begin with `dead_letters`."""
