"""Private. Changing what reactors do: `pause`, `trigger`, `rewind` or `forget`. Begin with `control`."""
