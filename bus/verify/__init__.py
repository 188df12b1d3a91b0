"""Private. Plays a story under every fault that a real install can have, and compares how the runs end.

Begin with `explore`. `play` is one run: a `world` that the story drives, a `replica` that runs the handlers,
and an `injector` around the backend. `ends` and `patterns` decide whether two runs ended alike.
"""
