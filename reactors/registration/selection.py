"""Puts the listed proxies in order of preference for a zone, with no I/O."""

import json
import re
from dataclasses import dataclass

from reactors.registration.problems import Outage, Problem
from reactors.registration.regions import REGIONS, Boundary, Region
from reactors.registration.settings import variable

# The URLs of each location, which is a region or its first word, in the file's order.
Listing = dict[str, list[str]]

_ZONE = re.compile(r"(?P<region>[a-z]+-[a-z]+[0-9]+)-[a-z][a-z0-9]{0,9}")


@dataclass(frozen=True)
class Proxy:
    location: str
    url: str


def region_of(zone: str) -> str | None:
    """Takes the metadata server's `projects/1/zones/us-east1-b` too."""
    match = _ZONE.fullmatch(zone.strip().rpartition("/")[2])
    return match["region"] if match else None


def parse_listing(config: bytes, version: str = "latest") -> Listing:
    try:
        versions = json.loads(config)["agent-docker-containers"]
        listing = versions[version if version in versions else "latest"]["proxy-urls"]
    except (ValueError, LookupError, TypeError, RecursionError):
        listing = None
    if not isinstance(listing, dict) or not all(map(_is_list_of_text, listing.values())):
        raise Outage(
            "BadConfig",
            f"{variable('config')} does not hold JSON with lists of URLs under "
            "agent-docker-containers.latest.proxy-urls.",
        )
    return {location: urls for location, urls in listing.items() if urls}


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def candidates(listing: Listing, region: str, boundary: Boundary | None) -> list[Proxy]:
    """Never empty: with no match, a `Problem` says which setting would find one."""
    if boundary is None:
        others = _by_upstream_rule(listing, region)
    else:
        others = [each.name for each in _by_distance(listing, region, boundary)]
    proxies: dict[str, Proxy] = {}
    for location in (region, *others):
        for url in listing.get(location, ()):
            proxies.setdefault(url.rstrip("/"), Proxy(location, url.rstrip("/")))
    if not proxies:
        scope = f"within {variable('fallback')}={boundary}" if boundary else "by the stock agent's rule"
        raise Problem("UnsupportedZone", f"No proxy serves {region} {scope}. {_way_out(listing, region)}")
    return list(proxies.values())


def _by_upstream_rule(listing: Listing, region: str) -> list[str]:
    """Regions that differ only in their number, then the region's first word."""
    sibling = re.compile(re.escape(region.rstrip("0123456789")) + "[0-9]+")
    order = [*filter(sibling.match, listing), region.partition("-")[0]]
    return [location for location in order if location in listing]


def _by_distance(listing: Listing, region: str, boundary: Boundary) -> list[Region]:
    if (home := REGIONS.get(region)) is None:
        return []
    inside = (REGIONS[name] for name in listing if name in REGIONS and home.reaches(REGIONS[name], boundary))
    return sorted(inside, key=lambda other: (home.km_to(other), other.name))


def _way_out(listing: Listing, region: str) -> str:
    if nearby := _by_distance(listing, region, "anywhere"):
        home, nearest = REGIONS[region], nearby[0]
        return (
            f"The nearest region with one is {nearest.name} ({nearest.place}, {nearest.country}), about "
            f"{round(home.km_to(nearest), -1):.0f} km away. To send all Pipelines traffic through it, set "
            f"{variable('fallback')}={home.narrowest_boundary_with(nearest)}."
        )
    if by_name := _by_upstream_rule(listing, region):
        return f"No distance to a listed region is known. To use {by_name[0]}, unset {variable('fallback')}."
    return f"No distance to a listed region is known. Set {variable('zone')} to a zone of the region to use."
