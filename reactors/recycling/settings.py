"""KUBEREACTOR_RECYCLING_*."""

from pydantic import Field

from bus import Duration, Settings


class RecyclingSettings(Settings):
    wait: Duration = Field(60, ge=0, description="After losing traffic, and again after leaving status")
    recheck: Duration = Field(60, gt=0, description="How often a kept instance is looked at again")
    timeout: Duration = Field(3, gt=0, le=15, description="How long a server pod has to answer")
