"""Private. The command line. `app` puts it together from `commands`, which call `bus.admin` and print."""
