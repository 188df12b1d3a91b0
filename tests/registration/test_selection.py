"""The expectations of the shared cases are model-labelled."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reactors.registration.problems import Problem
from reactors.registration.regions import REGIONS
from reactors.registration.selection import candidates, parse_listing, region_of
from reactors.registration.urls import is_base_url, is_protected

BOUNDARIES = ("country", "eu", "continent", "anywhere")


def cases(name):
    loaded = json.loads((Path(__file__).parents[1] / "cases" / f"proxy-{name}.json").read_text())
    return pytest.mark.parametrize("case", loaded, ids=lambda case: case["name"])


def listing_of(*locations):
    return {name: [f"https://{name}.example.test/tun"] for name in locations}


def locations(listing, region, boundary):
    try:
        return [proxy.location for proxy in candidates(listing, region, boundary)]
    except Problem:
        return []


@cases("selection")
def test_upstreams_rule(case):
    region = region_of(case["location"])
    try:
        listing = parse_listing(json.dumps(case["config"]).encode(), case["version"])
        chosen = region and candidates(listing, region, None)[0].url
    except Problem:
        chosen = None
    assert chosen == case["expect"]


@cases("fallback")
def test_boundaries(case):
    region = region_of(case["location"])
    found = locations(listing_of(*case["supported"]), region, case["boundary"])
    assert next(iter(found), None) == case["expect_region"]
    if found:
        assert REGIONS[region].km_to(REGIONS[found[0]]) == pytest.approx(case["approx_km"], abs=10)


def test_the_whole_order_has_no_duplicates():
    listing = {"us": ["https://c/", "https://a"], "us-west2": ["https://b"], "us-west1": ["https://a/"]}
    assert [each.url for each in candidates(listing, "us-west1", None)] == [f"https://{x}" for x in "abc"]


@pytest.mark.parametrize(
    ("region", "boundary", "listed", "advice"),
    [
        (
            "southamerica-east1",
            None,
            ["us-east1", "europe-west1"],
            r"us-east1 \(South Carolina, US\), about 7360 km away.*_FALLBACK=anywhere\.",
        ),
        ("us-south1", None, ["us-central1"], r"us-central1 \(Iowa, US\).*_FALLBACK=country\."),
        ("europe-west3", "country", ["europe-west1"], r"europe-west1 \(Belgium, BE\).*_FALLBACK=eu\."),
        ("europe-west8", "eu", ["europe-west6"], r"Zurich, CH.*_FALLBACK=continent\."),
        ("europe-west2", "country", ["europe-west1"], r"_FALLBACK=continent\."),
        ("us-east9", "anywhere", ["us-east1"], r"To use us-east1, unset KUBEREACTOR_REGISTRATION_FALLBACK"),
        ("moon-base1", None, ["us-east1"], r"Set KUBEREACTOR_REGISTRATION_ZONE"),
    ],
)
def test_no_match_says_what_would_allow_one(region, boundary, listed, advice):
    with pytest.raises(Problem, match=f"^UnsupportedZone: No proxy serves {region} .*{advice}"):
        candidates(listing_of(*listed), region, boundary)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    home=st.sampled_from(sorted(REGIONS)),
    listed=st.lists(st.sampled_from(sorted(REGIONS)), min_size=1, max_size=6, unique=True),
    boundary=st.sampled_from(BOUNDARIES),
)
def test_no_boundary_is_ever_crossed_and_the_advice_works(home, listed, boundary):
    listing = listing_of(*listed, "us", "europe", "asia")
    found = locations(listing, home, boundary)
    for other in (REGIONS[name] for name in found if name != home):
        assert boundary != "country" or other.country == REGIONS[home].country
        assert boundary != "continent" or other.continent == REGIONS[home].continent
        assert boundary != "eu" or other.eu
    distances = [REGIONS[home].km_to(REGIONS[name]) for name in found]
    assert distances == sorted(distances)
    if not found:
        with pytest.raises(Problem) as problem:
            candidates(listing, home, boundary)
        nearest, advised = re.search(r"with one is (\S+).*=(\w+)\.$", problem.value.message).groups()
        assert locations(listing, home, advised)[0] == nearest


def test_the_coordinates_are_region_pickers(upstream):
    source = json.loads((upstream / "proxy-agent" / "region-picker" / "regions.json").read_text())
    source["africa-south1"]["latitude"] *= -1
    for name, place in source.items():
        expected = pytest.approx((place["latitude"], place["longitude"]), abs=0.051)
        assert (REGIONS[name].lat, REGIONS[name].lon) == expected


@pytest.mark.parametrize(
    ("zone", "region"),
    [
        ("europe-west12-b", "europe-west12"),
        ("projects/1/zones/us-central1-a", "us-central1"),
        *((text, None) for text in ("us-central1", "us-east-1a", "eastus-1", "", "US-EAST1-B")),
    ],
)
def test_zones(zone, region):
    assert region_of(zone) == region


@pytest.mark.parametrize(
    "urls", [None, [], {"us": None}, {"us": "https://a"}, {"us": [1]}, {"us": [["https://a"]]}], ids=str
)
def test_a_list_of_another_shape_is_a_problem(urls):
    with pytest.raises(Problem, match="BadConfig"):
        parse_listing(json.dumps({"agent-docker-containers": {"latest": {"proxy-urls": urls}}}).encode())


@pytest.mark.parametrize(
    "text",
    [b"", b"<html>", b"null", b"[]", b"\xff", b"[" * 100_000, b'{"agent-docker-containers": 1}'],
    ids=len,
)
def test_a_list_that_is_not_the_json_is_a_problem(text):
    with pytest.raises(Problem, match="BadConfig"):
        parse_listing(text)


@pytest.mark.parametrize(
    ("url", "usable"),
    [
        ("https://proxy.example.test/tun/m/0a1b", True),
        ("https://proxy.example.test:8443", True),
        ("http://127.0.0.1:8080/tun", True),
        ("http://localhost/tun", True),
        ("http://[::1]:8080/tun", True),
        ("http://proxy.example.test/tun", False),
        ("http://127.0.0.1.example.test/tun", False),
        ("http://127.0.0.1@example.test/tun", False),
        ("http://127.0.0.1\\@example.test/tun", False),
        ("https://user:word@proxy.example.test/tun", False),
        ("https://proxy.example.test/tun?x=1", False),
        ("https://proxy.example.test/tun#x", False),
        ("https://proxy.example.test/tun\n", False),
        ("ftp://proxy.example.test", False),
        ("null", False),
    ],
)
def test_which_urls_may_be_given_tokens(url, usable):
    assert (is_base_url(url) and is_protected(url)) == usable
