"""The gateway's settings, beside those that every process has."""

import dataclasses

from bus.model.settings import CoreSettings, _period, _setting, _whole


@dataclasses.dataclass(frozen=True)
class GatewaySettings(CoreSettings):
    gateway_secrets: str = _setting("", str)
    gateway_rate: int = _setting(100, _whole(1))
    gateway_timeout: float = _setting(10.0, _period)
    gateway_connections: int = _setting(512, _whole(1))
    gateway_max_bytes: int = _setting(4 * 2**30, _whole(1))
