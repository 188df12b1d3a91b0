"""The built-in reactors and the `kubereactor` command. Nothing here is a public Python API."""
