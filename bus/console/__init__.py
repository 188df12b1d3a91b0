"""Private. The web console: pages and forms over the queries and actions of `bus.admin`.

Begin with `server`. `pages` has a module for each page.
"""
