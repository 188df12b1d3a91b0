"""Private. Trying a reactor without effects: `publish`, `capture` and `plan FILE.py`. Each has one module."""
