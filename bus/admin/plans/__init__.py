"""Private. The writes of dry runs, those that wait for a person, and the answers. Begin with `plan`."""
