"""A run report: what travels between the two halves, and what is kept of it."""

import hashlib
import json
from typing import Annotated, Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel, Field, StrictInt

REPORT_TYPE = "kubereactor.run.reported"
KEY_PREFIX = "run/"

# Together these keep the largest valid report within the size of a state value.
LONGEST_ID = 512
LONGEST_MESSAGE = 1024
MOST_EXITS = 32

State = Literal["PENDING", "RUNNING", "UNKNOWN", "SUCCEEDED", "FAILED", "STOPPED"]
Identifier = Annotated[str, Field(min_length=1, max_length=LONGEST_ID, pattern=r"\S")]
Detail = Annotated[str, Field(max_length=LONGEST_ID)]

# UNKNOWN is past RUNNING, since the pod is gone, yet any real outcome says more.
_PROGRESS: dict[State, int] = {
    "PENDING": 0,
    "RUNNING": 1,
    "UNKNOWN": 2,
    "SUCCEEDED": 3,
    "FAILED": 3,
    "STOPPED": 3,
}


class Verdict(NamedTuple):
    state: State
    cause: str = ""
    message: str = ""


class Exit(BaseModel):
    container: Annotated[str, Field(max_length=63)]
    code: Annotated[StrictInt, Field(ge=-(2**31), lt=2**31)]


class RunReport(BaseModel):
    job_id: Identifier
    run_id: Identifier
    queue: Identifier
    job_set: Identifier
    pod_uid: Identifier
    state: State
    namespace: Detail = ""
    pod: Detail = ""
    node: Detail = ""
    cause: Detail = ""
    message: Annotated[str, Field(max_length=LONGEST_MESSAGE)] = ""
    exit_codes: Annotated[list[Exit], Field(max_length=MOST_EXITS)] = []

    @property
    def key(self) -> str:
        """Never the pod's name, which a retry reuses. Hashed, since ids are free text of some length."""
        return hashlib.sha256(json.dumps([self.run_id, self.pod_uid]).encode()).hexdigest()[:32]

    def supersedes(self, earlier: "RunReport") -> bool:
        return _PROGRESS[self.state] > _PROGRESS[earlier.state]


class Run(RunReport):
    updated_at: AwareDatetime
