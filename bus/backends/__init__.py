"""Private. What performs the effects of `ctx`.

`live` reaches the real world, `fake` keeps one in memory, and `preview` wraps either so that nothing changes.
"""
