import hashlib
from typing import Literal

from pydantic import Field

from bus import Duration, Settings
from reactors.registration.regions import Boundary

Mode = Literal["register", "select"]


def variable(setting: str) -> str:
    return f"KUBEREACTOR_REGISTRATION_{setting.upper()}"


class RegistrationSettings(Settings):
    """The zone and the URLs are checked where they are used, so that a mistake shows on the ConfigMap."""

    target: str = Field(
        default="kubeflow/inverse-proxy-config",
        pattern=r"^[a-z0-9][a-z0-9-]*/[a-z0-9][a-z0-9.-]*$",
        description="The ConfigMap, as NAMESPACE/NAME.",
    )
    mode: Mode = Field(default="register", description="`select` only chooses the URL.")
    zone: str = Field(default="", description="Unset, it is read from a GCE Node's label.")
    fallback: Boundary | None = Field(default=None, description="Take the nearest region inside this.")
    config: str = Field(default="", description="The URL or file that lists the proxies.")
    metadata_url: str = Field(default="", description="The root of the GCE metadata server.")
    timeout: Duration = Field(
        default=5, gt=0, description="Of each HTTP request; registering gets twice this."
    )
    recheck: Duration = Field(default=300, gt=0, description="The longest wait before another try.")

    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:8]
