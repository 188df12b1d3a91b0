"""The parts of a TaskRun and its pod that the decision reads."""

from datetime import datetime
from typing import Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

# Steps and sidecars stay plain dicts, since they are written back with every field that we do not know.
Entry = dict[str, Any]

# The lowest deadline that Kubernetes accepts. It counts from the pod's start, so it has always passed.
STOP_DEADLINE = 1

TIMEOUT_OR_CANCEL = frozenset({"TaskRunTimeout", "TaskRunCancelled"})
# With these reasons Tekton itself ended the run, and tried once to delete the pod.
KILL_REASONS = TIMEOUT_OR_CANCEL | {
    "TaskRunImagePullFailed",
    "CreateContainerConfigError",
    "PodCreationFailed",
    "TaskRunResultLargerThanAllowedLimit",
}


def is_open(entry: Entry) -> bool:
    """A name-only entry is neither open nor closed."""
    has_started = entry.get("running") is not None or entry.get("waiting") is not None
    return has_started and entry.get("terminated") is None


class Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: object) -> object:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data


class Owner(Model):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Model):
    name: str = ""
    uid: str = ""
    creation_timestamp: AwareDatetime | None = None
    deletion_timestamp: AwareDatetime | None = None
    annotations: dict[str, str] = Field(default_factory=dict)
    owner_references: tuple[Owner, ...] = ()


class Condition(Model):
    type: str = ""
    status: str = "Unknown"
    reason: str = ""
    last_transition_time: AwareDatetime | None = None


class FeatureFlags(Model):
    enable_keep_pod_on_cancel: bool = False


class Provenance(Model):
    feature_flags: FeatureFlags = FeatureFlags()


class RunSpec(Model):
    managed_by: str = ""
    retries: int = 0
    status: str = ""
    timeout: str = ""
    debug: dict[str, Any] = Field(default_factory=dict)


class Attempt(Model):
    conditions: tuple[Condition, ...] = ()
    pod_name: str = ""
    provenance: Provenance = Provenance()

    @property
    def verdict(self) -> Condition:
        return next((each for each in self.conditions if each.type == "Succeeded"), Condition())


class RunStatus(Attempt):
    start_time: AwareDatetime | None = None
    completion_time: AwareDatetime | None = None
    steps: tuple[Entry, ...] = ()
    sidecars: tuple[Entry, ...] = ()
    retries_status: tuple[Attempt, ...] = ()


class TaskRun(Model):
    metadata: Metadata = Metadata()
    spec: RunSpec = RunSpec()
    status: RunStatus = RunStatus()

    @property
    def verdict(self) -> Condition:
        return self.status.verdict

    @property
    def attempts(self) -> dict[str, Attempt]:
        """By the name of each one's pod."""
        return {each.pod_name: each for each in (*self.status.retries_status, self.status) if each.pod_name}

    @property
    def succeeded(self) -> bool:
        return self.verdict.status == "True"

    @property
    def finished(self) -> bool:
        return self.verdict.status in ("True", "False")

    @property
    def ended_at(self) -> datetime | None:
        return self.status.completion_time or self.verdict.last_transition_time

    @property
    def will_retry(self) -> bool:
        tries_left = len(self.status.retries_status) < self.spec.retries
        return self.verdict.status == "False" and tries_left and self.spec.status != "TaskRunCancelled"

    @property
    def has_breakpoints(self) -> bool:
        # Early releases had a list called `breakpoint`.
        breakpoints = self.spec.debug.get("breakpoints") or self.spec.debug.get("breakpoint")
        return any(breakpoints.values()) if isinstance(breakpoints, dict) else bool(breakpoints)

    @property
    def has_open_entries(self) -> bool:
        return any(map(is_open, self.status.steps + self.status.sidecars))


class ContainerState(Model):
    running: Entry | None = None
    terminated: Entry | None = None


class ContainerStatus(Model):
    name: str = ""
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    restart_count: int = 0


class DownwardItem(Model):
    path: str = ""


class DownwardApi(Model):
    items: tuple[DownwardItem, ...] = ()


class Volume(Model):
    downward_api: DownwardApi = Field(default=DownwardApi(), alias="downwardAPI")


class PodSpec(Model):
    active_deadline_seconds: int | None = None
    volumes: tuple[Volume, ...] = ()


class PodStatus(Model):
    phase: str = ""
    start_time: AwareDatetime | None = None
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Model):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def live(self) -> bool:
        return self.status.phase not in ("Succeeded", "Failed")

    @property
    def owner(self) -> Owner | None:
        """The TaskRun that controls it, or else the first that owns it."""
        owners = self.metadata.owner_references
        runs = (o for o in owners if o.kind == "TaskRun" and o.api_version.startswith("tekton.dev/"))
        return max(runs, key=lambda owner: owner.controller, default=None)

    def belongs_to(self, run: TaskRun) -> bool:
        """A step may give a pod of its own the run as owner, to have it collected. That is not Tekton's."""
        if self.owner is None or self.owner.uid != run.metadata.uid:
            return False
        return self.owner.controller or self.metadata.name in run.attempts

    @property
    def told_to_stop(self) -> bool:
        return self.spec.active_deadline_seconds == STOP_DEADLINE

    @property
    def listens_for_cancel(self) -> bool:
        """Tekton builds a pod this way when it means to keep it after a time-out or cancellation."""
        paths = (item.path for volume in self.spec.volumes for item in volume.downward_api.items)
        return "tekton.dev/cancel" in self.metadata.annotations or "cancel" in paths

    def container(self, name: str) -> ContainerStatus | None:
        return next((each for each in self.status.container_statuses if each.name == name), None)

    def init_container(self, name: str) -> ContainerStatus | None:
        return next((each for each in self.status.init_container_statuses if each.name == name), None)
