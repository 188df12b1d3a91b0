"""The settings that decide what happens to apps when a ShinyProxy server stops."""

from reactors._shared.shinyproxy.spring import SpringConfig

STORE_MODE = "proxy.store-mode"
STOP_ON_SHUTDOWN = "proxy.stop-proxies-on-shutdown"


def uses_redis(config: SpringConfig) -> bool:
    """With Redis, all instances of a realm share its apps."""
    return config.text(STORE_MODE).lower() == "redis"


def stops_apps(config: SpringConfig) -> bool:
    """Whether a server that shuts down stops every app in its store."""
    return config.flag(STOP_ON_SHUTDOWN, default=True)
