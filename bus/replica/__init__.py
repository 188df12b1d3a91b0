"""Private. One reactor process.

Begin with `service`. An event passes `intake`, `pending`, `queue`, `dispatcher`, `claim` and `settlement`.
"""
