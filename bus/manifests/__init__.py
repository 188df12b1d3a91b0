"""Private. The Deployment and roles that follow from a declaration. Begin with `bundle`."""
