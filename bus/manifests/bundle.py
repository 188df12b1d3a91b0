"""Everything that one `kubereactor manifests` prints."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterable
from pathlib import Path

from bus.api.bound import BoundReactor
from bus.api.loader import installed, load
from bus.manifests import admission, image_modules, imports, namespace_deletion, standalone
from bus.manifests.owner import BRIDGE, Owner
from bus.manifests.roles import RBAC, roles_of
from bus.manifests.settings import core_settings, own_settings
from bus.manifests.settings_reads import SettingsReads
from bus.manifests.workload import SOURCE_FOLDER, workload_of
from bus.model.errors import UserError
from bus.model.objects import Object
from bus.model.settings import CoreSettings

# `kubectl apply` copies an object, escaped, into an annotation of at most 256 KiB.
_LARGEST_SOURCE = 128 * 1024
_SOURCE_FILE = "reactor.py"
_NAMES_OF_THE_GATEWAY = ("gateway", "hooks")


def for_bridge(image: str) -> list[Object]:
    """It has no role of its own: each reactor brings the read access that it needs."""
    CoreSettings.from_environment()
    return workload_of(BRIDGE, image, ["bridge"], core_settings())


@dataclasses.dataclass(frozen=True)
class Shipment:
    """A reactor as its pod will run it."""

    bound: BoundReactor
    owner: Owner
    spec: str
    """As `run` takes it in the pod."""
    code: bytes
    """Empty if the image has it."""
    own_settings: dict[str, str]
    fixed_settings: set[str]
    """The variables that its declarations may depend on."""
    notes: list[str]
    """What the user must add."""


def shipment_of(
    spec: str, *, for_chart: bool = False, is_standalone: bool = False, image_has: Iterable[str] = ()
) -> Shipment:
    before, reads = set(sys.modules), SettingsReads()
    # What the module prints must not end up in the YAML.
    with contextlib.redirect_stdout(sys.stderr), reads.recording():
        bound = load(spec)
    owner = Owner(bound.name, is_standalone)
    if bound.name == BRIDGE.name:
        raise UserError("a reactor named bridge would replace the bridge's Deployment: rename it")
    source, colon, attribute = spec.partition(":")
    code = b""
    if source.endswith(".py"):
        code = Path(source).read_bytes()
        if len(code) > _LARGEST_SOURCE:
            raise UserError(f"{source} is too big for a ConfigMap: put it in an image and give module:attr")
        imports.require_no_siblings(Path(source), sys.modules.keys() - before)
        imports.require_libraries(Path(source), image_has)
        spec = f"{SOURCE_FOLDER}/{_SOURCE_FILE}{colon}{attribute}"
    shown, withheld = own_settings(bound)
    secret = f"{owner.namespace}/{owner.full_name}"
    notes = [f"put {', '.join(withheld)} in the Secret {secret}"] if withheld else []
    if is_standalone:
        notes += standalone.notes_on(bound)
    elif bound.name in _NAMES_OF_THE_GATEWAY:
        notes.append(f"the gateway uses the name {owner.full_name} too: rename the reactor if you run one")
    declared = {(each.kind, verb) for each in bound.declaration().access for verb in each.verbs}
    binds = {(kind, verb) for kind in ("RoleBinding", "ClusterRoleBinding") for verb in ("apply", "create")}
    if declared & binds and not any(verb == "bind" for _, verb in declared):
        notes.append(
            "it can bind only roles whose rules it holds itself; for another, declare "
            f'reactor.writes("{RBAC}/v1", "ClusterRole", "bind", name=...)'
        )
    # The chart's values can choose namespaces later.
    if bound.core.namespaces or for_chart:
        notes += _notes_on_scope(bound)
    return Shipment(bound, owner, spec, code, shown, reads.variables_of(bound), notes)


def notes_on_usual_image(shipment: Shipment) -> list[str]:
    """Only notes, since kustomize or the chart's values can still name another image."""
    module = installed().get(shipment.spec, shipment.spec).partition(":")[0]
    if shipment.code or not image_modules.missing_part(module):
        return []
    return [f"kubereactor's image lacks {module}: name an image that has it with --image"]


def for_reactor(shipment: Shipment, image: str, flags: list[str]) -> list[Object]:
    """`flags` are those of `run`."""
    bound, owner, declaration = shipment.bound, shipment.owner, shipment.bound.declaration()
    settings = core_settings() | shipment.own_settings
    files = {_SOURCE_FILE: shipment.code} if shipment.code else {}
    args = ["run", shipment.spec, *flags]
    if owner.is_standalone:
        workload = standalone.objects_of(bound, image, args, settings, files)
    else:
        workload = workload_of(owner, image, args, settings, files, validates=bool(bound.validators))
    return [
        *standalone.own_namespace(owner),
        *bound.definitions,
        *roles_of(declaration, owner),
        *(namespace_deletion.policy_of(declaration) if namespace_deletion.is_needed(declaration) else ()),
        *workload,
        *admission.objects_of(bound, dry_run="--dry-run" in flags, standalone=owner.is_standalone),
    ]


def _notes_on_scope(bound: BoundReactor) -> list[str]:
    """Without chosen namespaces, a role for every namespace covers a cluster-wide kind too."""
    unknown = {
        access.kind
        for access in bound.declaration().access
        if not access.namespace and bound.is_namespaced(access.api_version, access.kind) is None
    }
    if not unknown:
        return []
    return [
        f"the roles allow {', '.join(sorted(unknown))} only in the chosen namespaces, if you choose any; "
        "declare a kind with namespaced=False if it is cluster-wide, or namespaced=True to confirm"
    ]
