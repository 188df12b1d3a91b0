"""One module for each scene of the demo; docs/development.md says what it holds."""
