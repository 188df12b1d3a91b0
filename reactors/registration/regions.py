"""Where Google Cloud's regions are.

Places and coordinates in regions.json come from GoogleCloudPlatform/region-picker (Apache-2.0, commit
565d8fa), rounded to 0.1 degree, with the sign of Johannesburg's latitude corrected. Countries, continents,
EU membership, and the regions in Bangkok, Stockholm and Queretaro are model-labelled additions.
"""

import json
import math
from dataclasses import dataclass
from importlib import resources
from typing import Literal

Boundary = Literal["country", "eu", "continent", "anywhere"]

_EARTH_RADIUS_KM = 6371


@dataclass(frozen=True)
class Region:
    name: str
    place: str
    country: str
    continent: str
    eu: bool
    lat: float
    lon: float

    def km_to(self, other: "Region") -> float:
        lat1, lat2, dlon = map(math.radians, (self.lat, other.lat, other.lon - self.lon))
        haversine = (
            math.sin((lat2 - lat1) / 2) ** 2 + math.cos(lat1) * math.cos(lat2) * math.sin(dlon / 2) ** 2
        )
        return 2 * _EARTH_RADIUS_KM * math.asin(min(1, math.sqrt(haversine)))

    def reaches(self, other: "Region", boundary: Boundary) -> bool:
        return {
            "country": other.country == self.country,
            "eu": other.eu,
            "continent": other.continent == self.continent,
            "anywhere": True,
        }[boundary]

    def narrowest_boundary_with(self, other: "Region") -> Boundary:
        if self.reaches(other, "country"):
            return "country"
        if self.eu and other.eu:
            return "eu"
        return "continent" if self.reaches(other, "continent") else "anywhere"


REGIONS = {
    name: Region(name, **fields)
    for name, fields in json.loads(resources.files(__package__).joinpath("regions.json").read_bytes()).items()
}
