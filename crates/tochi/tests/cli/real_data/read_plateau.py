"""Reads the hazards, zoning and survey details of a PLATEAU dataset, independently of tochi.

Usage: read_plateau.py DATASET [--no-geometry]

DATASET is a directory or a ZIP. The output is a JSON object that maps each record key to its values,
under the names of tochi's columns. `--no-geometry` omits the ground elevation, to save time.
"""

import collections
import gc
import json
import pathlib
import re
import sys
import unicodedata
import xml.etree.ElementTree as ElementTree
import zipfile

HAZARDS = {
    "RiverFlooding": "flood",
    "Tsunami": "tsunami",
    "HighTide": "storm_surge",
    "InlandFlooding": "inland_flood",
    "ReservoirFlooding": "reservoir_flood",
}
USE_ZONES = """unzoned low_rise_1 low_rise_2 mid_rise_1 mid_rise_2 residential_1 residential_2
quasi_residential rural_residential neighbourhood_commercial commercial quasi_industrial industrial
industrial_only""".split()
FIRE_ZONES = {"防火地域": "fire", "準防火地域": "quasi_fire"}
AREA_DIVISIONS = {"22": "urbanization_promotion", "23": "urbanization_control"}
FIREPROOF_CLASSES = {"1001": "fireproof", "1002": "quasi_fireproof", "1003": "other"}
# In descending order of severity.
LANDSLIDE_CLASSES = {"2": "special_warning", "4": "special_warning_proposed", "1": "warning", "3": "warning_proposed"}


class Dataset:
    def __init__(self, path):
        self.root = zipfile.Path(path) if zipfile.is_zipfile(path) else pathlib.Path(path)
        self.labels = {}
        code_lists = self.root / "codelists"
        for file in code_lists.iterdir() if code_lists.exists() else []:
            for entry in ElementTree.fromstring(file.read_bytes()).iterfind(".//{*}Definition"):
                self.labels[file.name, entry.findtext("{*}name")] = entry.findtext("{*}description")

    def find_label(self, element):
        if element is None:
            return None
        label = self.labels.get((element.get("codeSpace").split("/")[-1], element.text))
        return None if label == "不明" else label

    def iter_buildings(self, has_geometry):
        for file in (self.root / "udx" / "bldg").iterdir():
            content = file.read_bytes()
            if not has_geometry:
                for name in [b"bldg:lod1Solid", b"bldg:lod0FootPrint", b"bldg:lod0RoofEdge"]:
                    content = remove_elements(content, name)
            yield from ElementTree.fromstring(content).iterfind("{*}cityObjectMember/{*}Building")


def remove_elements(content, name):
    head, *pieces = content.split(b"<%s>" % name)
    return b"".join([head, *(piece.partition(b"</%s>" % name)[2] for piece in pieces)])


def index_elements(building):
    """Returns the descendants of `building` by local name in document order, except within attribute sets."""
    elements = collections.defaultdict(list)
    for child in building:
        for element in [child] if child.tag.endswith("}genericAttributeSet") else child.iter():
            elements[element.tag.rpartition("}")[2]].append(element)
    return elements


def parse_positive(elements):
    return [float(element.text) for element in elements if float(element.text) > 0]


def parse_optional(text):
    return None if text is None else float(text)


def iter_inundations(dataset, elements):
    """Yields the hazard, name, whether the rainfall is the planned one, depth range and duration."""
    for attribute_set in elements["genericAttributeSet"]:
        river = attribute_set.get("name").partition("洪水浸水想定区域")[0]
        assert river != attribute_set.get("name"), river
        values = {attribute.get("name"): attribute[0].text for attribute in attribute_set}
        assert "浸水深" in values or "浸水ランク" not in values, values
        depth = parse_optional(values.get("浸水深"))
        yield "flood", river, values["規模"] == "L1", depth, depth, parse_optional(values.get("継続時間"))
    for stem, hazard in HAZARDS.items():
        for risk in elements[f"{stem}RiskAttribute"] + elements[f"Building{stem}RiskAttribute"]:
            minimum = maximum = parse_optional(risk.findtext("{*}depth"))
            if minimum is None:
                assert risk.find("{*}rank") is None
                if label := dataset.find_label(risk.find("{*}rankOrg")):
                    bounds = re.fullmatch("(?:(.*)m以上)?(?:(.*)m未満)?", unicodedata.normalize("NFKC", label))
                    minimum, maximum = float(bounds[1] or 0), parse_optional(bounds[2])
            name = dataset.find_label(risk.find("{*}description"))
            duration = parse_optional(risk.findtext("{*}duration"))
            yield hazard, name, risk.findtext("{*}scale") == "1", minimum, maximum, duration


def read_hazards(dataset, elements):
    inundations = set(iter_inundations(dataset, elements))
    values = {"inundations": list(inundations)}
    ranges = collections.defaultdict(list)
    for hazard, _, is_planned, minimum, maximum, duration in inundations:
        prefix = f"{hazard}_planned" if is_planned else hazard
        ranges[prefix].append((minimum, maximum))
        if duration is not None and not is_planned:
            values["flood_duration_min_h"] = max(duration, values.get("flood_duration_min_h", 0))
    for prefix, bounds in ranges.items():
        minima, maxima = zip(*bounds)
        values[f"{prefix}_depth_min_m"] = max((depth for depth in minima if depth is not None), default=None)
        values[f"{prefix}_depth_max_m"] = None if None in maxima else max(maxima)
    risks = elements["LandSlideRiskAttribute"] + elements["BuildingLandSlideRiskAttribute"]
    codes = {risk.findtext("{*}areaType") for risk in risks}
    values["landslide"] = next((name for code, name in LANDSLIDE_CLASSES.items() if code in codes), None)
    return values


def read_zoning(dataset, elements):
    values = {}
    for element in elements["districtsAndZonesType"]:
        values.setdefault("use_zone", USE_ZONES[int(element.text)])
    for element in elements["areaClassificationType"]:
        values["area_division"] = AREA_DIVISIONS[element.text]
    for name, column in [("BuildingCoverage", "coverage_percent"), ("FloorArea", "floor_area_percent")]:
        for ratio in parse_positive(elements[f"specified{name}Rate"]):
            values[column] = round(ratio * 100) if ratio < 20 else ratio
    for pair in elements["KeyValuePair"] + elements["KeyValuePairAttribute"]:
        if dataset.find_label(pair[0]) == "防火及び準防火地域":
            values["fire_zone"] = FIRE_ZONES.get(dataset.find_label(pair[1]))
    return values


def read_details(dataset, elements):
    values = {}
    for element in elements["fireproofStructureType"]:
        values["fireproof_class"] = FIREPROOF_CLASSES.get(element.text)
    for element in elements["detailedUsage"]:
        values["detailed_use"] = dataset.find_label(element)
    for name, column in [("siteArea", "site_area_m2"), ("buildingFootprintArea", "building_area_m2")]:
        values[column] = next(iter(parse_positive(elements[name])), None)
    rings = [ring.text.split() for solid in elements["lod1Solid"] for ring in solid.iterfind(".//{*}posList")]
    values["ground_elevation_m"] = min((float(height) for ring in rings for height in ring[2::3]), default=None)
    return values


def find_building_id(elements):
    ids = [element.text for element in elements["buildingID"]]
    ids += [element[0].text for element in elements["stringAttribute"] if element.get("name") == "建物ID"]
    return min(ids, key=lambda text: (len(text), text))


def compute_mean_longitude(elements):
    longitudes = elements["posList"][0].text.split()[1::3] if elements["posList"] else [0]
    return sum(map(float, longitudes)) / len(longitudes)


def main():
    # The trees have no reference cycles, so scanning them only costs time.
    gc.disable()
    dataset = Dataset(sys.argv[1])
    buildings_by_id = collections.defaultdict(list)
    for building in dataset.iter_buildings(has_geometry="--no-geometry" not in sys.argv):
        elements = index_elements(building)
        values = read_hazards(dataset, elements) | read_zoning(dataset, elements) | read_details(dataset, elements)
        values = {name: value for name, value in values.items() if value is not None}
        buildings_by_id[find_building_id(elements)].append((compute_mean_longitude(elements), values))
    output = {}
    for building_id, buildings in buildings_by_id.items():
        # Buildings that share an ID are numbered from west to east.
        for index, (_, values) in enumerate(sorted(buildings, key=lambda building: building[0])):
            output[f"plateau:{building_id}" + (f"~{index + 1}" if index else "")] = values
    print(json.dumps(output))


main()
