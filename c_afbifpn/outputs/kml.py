"""KML for Google Earth, with the ships coloured by status."""

import html
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import shapely

from .rows import GENERATOR, Row, Sheet
from .shapes import map_shapes

NAMESPACE = "http://www.opengis.net/kml/2.2"
_COLOURS = {  # alpha, blue, green, red
    "ship": "ff3dd6ff",
    "matched": "ffffb858",
    "unmatched": "ff3d6bff",
    "fixed": "ffffa0c9",
    "unknown": "ff3dd6ff",
    "missed": "ffc0e05f",
    "footprint": "ffffffff",
}
_SHOWN = ("status", "mmsi", "ais_name", "score", "length_m", "heading_deg", "time", "image")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_kml(path: Path, _: list[str], sheets: list[Sheet], geometry: str) -> None:
    root = Element("kml", xmlns=NAMESPACE)
    document = SubElement(root, "Document")
    _add(document, "description", GENERATOR)
    for name, colour in _COLOURS.items():
        style = SubElement(document, "Style", id=name)
        _add(style, "IconStyle/color", colour)
        _add(_add(style, "LineStyle"), "color", colour)
        _add(style[-1], "width", 2)
        _add(style, "PolyStyle/fill", 0)
    ships, footprints = _folder(document, "ships"), _folder(document, "footprints")
    for sheet in sheets:
        shapes = map_shapes(sheet.found, geometry) + map_shapes(sheet.found.missed, geometry)
        for row, shape in zip(sheet.ships + sheet.missed, shapes, strict=True):
            title = row.get("ais_name") or row.get("mmsi") or row["id"]
            _placemark(ships, title, row.get("status") or "ship", row, shape)
        if outline := (scene := sheet.scene).pop("footprint"):
            _placemark(footprints, scene["image"], "footprint", scene, shapely.from_wkt(outline))
    path.write_bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _add(parent: Element, tags: str, text: object = None) -> Element:
    for tag in tags.split("/"):
        parent = SubElement(parent, tag)
    parent.text = None if text is None else _NOT_XML.sub("", str(text))
    return parent


def _folder(document: Element, name: str) -> Element:
    _add(folder := SubElement(document, "Folder"), "name", name)
    return folder


def _placemark(folder: Element, title: object, style: str, row: Row, shape: Any) -> None:
    """Viewers show a name and a description as HTML, and with no description also the data."""
    mark = SubElement(folder, "Placemark")
    _add(mark, "name", re.sub("[<>]", "", str(title or "")))
    lines = (f"{key}: {row[key]}" for key in _SHOWN if row.get(key) is not None)
    _add(mark, "description", "<br>".join(html.escape(x).replace("$", "&#36;") for x in lines))
    _add(mark, "styleUrl", f"#{style}")
    data = SubElement(mark, "ExtendedData")
    for key, value in row.items():
        if value is not None:
            _add(SubElement(data, "Data", name=_NOT_XML.sub("", key)), "value", value)
    parts = shapely.get_parts(shape)
    parent = SubElement(mark, "MultiGeometry") if len(parts) > 1 else mark
    for part in parts:
        element = SubElement(parent, part.geom_type)
        if part.geom_type == "Point":
            _add(element, "coordinates", _coordinates(part))
        for i, ring in enumerate(shapely.get_rings(part)):
            side = "inner" if i else "outer"
            _add(element, f"{side}BoundaryIs/LinearRing/coordinates", _coordinates(ring))


def _coordinates(shape: Any) -> str:
    return " ".join(f"{x},{y}" for x, y in shape.coords)


def read_kml(path: Path) -> tuple[list[Row], list[Any], list[Row]]:
    """The ships' rows and shapes, and the scenes."""
    rows, shapes, scenes = [], [], []
    for mark in ElementTree.parse(path).iterfind(".//{*}Placemark"):
        row = {d.attrib["name"]: d.findtext("{*}value") for d in mark.iterfind(".//{*}Data")}
        parts = [_polygon(element) for element in mark.iterfind(".//{*}Polygon")]
        shape = parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts)
        if mark.findtext("{*}styleUrl") == "#footprint":
            scenes.append(row | {"footprint": shape.wkt})
        else:
            rows.append(row)
            shapes.append(shape)
    return rows, shapes, scenes


def _polygon(element: Element) -> Any:
    outer, *holes = (
        [tuple(map(float, point.split(",")[:2])) for point in (ring.text or "").split()]
        for ring in element.iterfind(".//{*}coordinates")
    )
    return shapely.Polygon(outer, holes)
