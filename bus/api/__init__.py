"""Private. How an author declares a reactor, and the checks of those declarations.

Begin with `reactor`. `bound` is a reactor as one process runs it. Authors import these names from `bus`.
"""
