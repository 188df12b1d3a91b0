"""Private. Approval, pauses, the cap and the audit of destructive writes. Begin with `shared`."""
