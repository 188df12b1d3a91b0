"""The `kubereactor` command: the bus's commands plus those that reactors add."""

from bus.cli import app
from reactors import _commands


def main() -> None:
    app.main(_commands)


if __name__ == "__main__":
    main()
