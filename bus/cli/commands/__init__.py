"""A command is the function of its name, or its module's `group` if it has subcommands.

A module imports clients only when one of its commands runs.
"""

NAMES = {
    "move": ("move-cluster",),
    "plan": ("plan", "approve", "deny"),
    "serve": ("bridge", "run"),
    "steer": ("trigger", "pause", "resume", "forget"),
}
"""The commands of these modules. Any other module has one command, which is named like it."""

COMPLETING = "_KUBEREACTOR_COMPLETE"
"""The variable by which a shell asks for completions."""
