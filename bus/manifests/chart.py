"""A reactor as values for the Helm chart, whose templates make the same objects as `bundle` does."""

import base64

from bus.manifests import admission, namespace_deletion
from bus.manifests.bundle import Shipment
from bus.manifests.roles import grants_of
from bus.manifests.settings import core_settings, may_be_secret, own_fields
from bus.manifests.workload import as_text
from bus.model.declarations import Declaration
from bus.model.objects import Object


def values_of(shipment: Shipment, image: str | None, mode: str | None) -> Object:
    """What was not asked for is left out, so that it cannot overrule the user's other values."""
    bound = shipment.bound
    settings = core_settings()
    settings.pop("KUBEREACTOR_NAMESPACES", None)
    chosen = {"image": image, "mode": mode, "namespaces": list(bound.core.namespaces), "settings": settings}
    narrowed = bound.declaration(narrowed=True)
    roles, narrowed_roles = _roles(bound.declaration(narrowed=False)), _roles(narrowed)
    # Helm merges maps with those of earlier values, so every key is always here, and collections are lists.
    generated = {
        "run": shipment.spec,
        "settings": [
            {
                "name": variable,
                "value": shipment.own_settings.get(variable, ""),
                "fixed": variable in shipment.fixed_settings,
                **({"secret": True} if may_be_secret(field.annotation) else {}),
            }
            for variable, field in own_fields(bound).items()
        ],
        "roles": roles,
        # The values can choose namespaces later.
        "rolesWithNamespaces": [] if narrowed_roles == roles else narrowed_roles,
        "policy": namespace_deletion.policy_of(narrowed),
        "crds": list(bound.definitions),
        "webhooks": admission.webhooks_of(bound),
        "webhookPolicy": admission.policy_of(bound),
        **_source(shipment.code),
    }
    entry = {key: value for key, value in chosen.items() if value}
    return {"reactors": {bound.name: entry | {"generated": generated}}}


def _roles(declaration: Declaration) -> list[Object]:
    return [
        {
            "name": grant.name,
            "holder": grant.holder.component,
            "scope": grant.scope,
            "namespace": grant.namespace,
            "rules": grant.rules,
        }
        for grant in grants_of(declaration)
    ]


def _source(code: bytes) -> dict[str, str]:
    text = as_text(code)
    return {"sourceBase64": base64.b64encode(code).decode() if text is None else "", "source": text or ""}
