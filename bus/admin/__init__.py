"""Private. The queries and actions behind the commands and the console. They return data and never print.

Each folder serves one group of commands. `lookup` finds the reactors and objects that a person names.
"""
