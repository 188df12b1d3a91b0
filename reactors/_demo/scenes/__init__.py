"""One module for each scene of the demo; docs/internals/development.md says what it holds."""
