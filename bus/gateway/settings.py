"""The gateway's settings, beside those that every process has."""

import dataclasses

from bus.model.settings import CoreSettings, period, setting, whole_number


@dataclasses.dataclass(frozen=True)
class GatewaySettings(CoreSettings):
    gateway_secrets: str = setting("", str)
    gateway_rate: int = setting(100, whole_number(1))
    gateway_timeout: float = setting(10.0, period)
    gateway_connections: int = setting(512, whole_number(1))
    gateway_max_bytes: int = setting(4 * 2**30, whole_number(1))
