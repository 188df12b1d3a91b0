from pydantic import Field

from bus import Duration, Settings


class TerminationSettings(Settings):
    grace: Duration = Field(default=300, ge=0, description="How long a finished run's pod may stay alive.")
    delete_pods: bool = Field(default=True, description="Delete pods that Tekton meant to, or never started.")
    stop_pods: bool = Field(default=True, description="Stop other pods through activeDeadlineSeconds.")
    recheck: Duration = Field(default=600, gt=0, description="How often a live pod wakes its run.")
