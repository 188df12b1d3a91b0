"""The `kubereactor` command."""

from bus.cli.app import main

if __name__ == "__main__":
    main()
