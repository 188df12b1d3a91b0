"""The web console: pages and forms over the queries and actions of `bus.admin`."""
