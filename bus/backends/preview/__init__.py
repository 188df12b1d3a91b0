"""Private. Running a handler without effects: dry runs, previews, and captures with their replay.

Each wraps another backend's `perform`. Begin with `dry_run`.
"""
