"""Pure code that several reactors need."""
