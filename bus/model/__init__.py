"""Private. Envelopes, subjects, declarations and outcomes, with no I/O."""
