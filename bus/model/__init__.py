"""Private. The data and the rules, with no I/O.

`declarations` and `sources` say what a reactor takes, `effects` and `verbs` what it does, and `stored` and
`transitions` what is kept of its progress.
"""
