"""`match` and `detect --ais`, and the formats that they read and write."""

import shutil
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely

from c_afbifpn import read_detections, write_detections
from c_afbifpn.scenes.georeference import course, from_affine

from ..support import UTM, command, read_json, write_raster
from .fleet import at, read_table, report, when, write_table

NAME = "=<b>&'\"$[id]"
MISSED, ON_FILL = 244000098, 244000099


@pytest.fixture(scope="module")
def survey(sea, tmp_path_factory):
    """A scene with a strip of fill, and AIS for all its ships but the first, and for two more."""
    folder = tmp_path_factory.mktemp("survey")
    write_raster(folder / "a.tif", np.pad(sea[0], ((0, 0), (0, 100))), **UTM)
    middles = np.vstack([(sea[1][1:, :2] + sea[1][1:, 2:]) / 2, [[515, 395], [600, 200]]])
    names = [*range(244000001, 244000000 + len(sea[1])), MISSED, ON_FILL]
    places = from_affine(UTM["transform"], UTM["crs"]).locate(middles)
    rows = [report(mmsi, place, name=NAME) for mmsi, place in zip(names, places, strict=True)]
    write_table(folder / "ais.csv", rows)
    ais = ["--ais", folder / "ais.csv", "--time", when()]
    command("detect", folder / "a.tif", *ais, "--output", folder / "all.csv")
    return folder


@pytest.fixture(autouse=True)
def here(survey, tmp_path, monkeypatch):
    shutil.copytree(survey, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def fields(path, *names):
    return [[row[name] for name in names] for row in read_table(path)]


def test_detect_names_ships_and_lists_the_missed(sea):
    statuses = [status for (status,) in fields("all.csv", "status")]
    assert sorted(statuses) == ["matched"] * (len(sea[1]) - 1) + ["missed", "unmatched"]
    assert fields("all.csv", "mmsi", "score", "ais_name")[-1] == [str(MISSED), "", f"'{NAME}"]
    assert ["unmatched", ""] in fields("all.csv", "status", "mmsi")


@pytest.mark.parametrize("suffix", [".csv", ".geojson", ".gpkg", ".kml", ".json", ".html"])
def test_each_format_is_read_back_and_matched_again(suffix):
    for _ in range(2):
        command("match", "all.csv", "--output", f"found{suffix}")
    assert read_detections(f"found{suffix}")[0].missed.ais_name == [NAME]
    command("match", f"found{suffix}", "--output", "kept.csv")
    assert Path("kept.csv").read_text() == Path("all.csv").read_text()
    command("match", f"found{suffix}", "--ais", "ais.csv", "--output", "again.csv")
    names = ("id", "status", "mmsi", "ais_name")
    assert fields("again.csv", *names) == fields("all.csv", *names)


def test_ids_survive_a_move_and_a_threshold_and_stay_unique():
    ids = [name for (name,) in fields("all.csv", "id")[:-1]]
    for folder in ("b", "c"):
        Path(folder).mkdir()
        shutil.copy("a.tif", folder)
    least = float(fields("all.csv", "score")[3][0]) - 1e-4
    command("detect", "b", "c", "--threshold", least, "--output", "again.csv")
    again = [name for (name,) in fields("again.csv", "id")]
    assert again[:4] == ids[:4]
    assert len(set(again)) == len(again) >= 8


def test_the_area_narrows_the_footprint():
    words = ["--ais", "ais.csv", "--time", when(), "--area", "2.9,54,3.07,54.2"]
    command("detect", "a.tif", *words, "--output", "a.gpkg")
    assert pyogrio.read_info("a.gpkg", "footprints")["total_bounds"][2] == pytest.approx(3.07)
    assert pyogrio.read_info("a.gpkg", "missed")["features"] == 0


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".kml"])
def test_gdal_reads_boxes_hulls_and_points(suffix, detector):
    found, shapes = detector("a.tif"), {}
    for geometry in ("box", "hull", "point"):
        write_detections(found, f"{geometry}{suffix}", geometry)
        shapes[geometry] = shapely.from_wkb(pyogrio.raw.read(f"{geometry}{suffix}", layer=0)[2])
        middles = shapely.get_coordinates(shapely.centroid(shapes[geometry]))
        assert middles == pytest.approx(found.centres, abs=1e-6)
    assert all(shapely.is_ccw(shapely.get_exterior_ring(shapes["hull"])))
    rings = shapely.get_coordinates(shapes["hull"]).reshape(len(found), -1, 2)
    bearings, lengths = course(rings[:, 0], rings[:, 3])
    assert lengths == pytest.approx(found.length_m, abs=0.1)
    assert np.abs(np.sin(np.radians(bearings - found.heading_deg))).max() < 0.01
    bounds = shapely.envelope(shapes["hull"])
    overlaps = shapely.area(bounds & shapes["box"]) / shapely.area(bounds | shapes["box"])
    assert np.median(overlaps) > 0.7
    if suffix != ".geojson":
        (outline,) = shapely.from_wkb(pyogrio.raw.read(f"box{suffix}", layer="footprints")[2])
        corners = from_affine(UTM["transform"], UTM["crs"]).locate(np.array([[0, 0], [620, 400]]))
        assert shapely.distance(outline.exterior, shapely.points(corners)).max() < 1e-5


def test_a_name_stays_text_in_kml():
    command("match", "all.csv", "--output", "a.kml")
    meta, _, _, values = pyogrio.raw.read("a.kml", layer="ships")
    table = {name.lower(): own for name, own in zip(meta["fields"], values, strict=True)}
    assert "&lt;b&gt;&amp;" in table["description"][-1]
    assert "<" not in table["name"][-1]


def test_any_table_is_matched_and_keeps_its_own_columns():
    lon, lat = (f"{degrees:.5f}".replace(".", ",") for degrees in at(0, 0))
    rows = [[7, lat, lon, "05.03.2024 12:00", "mine", "+31"], [], [8, lat, lon, "05.03.2024 12:05"]]
    header = ["ID", "Latitude", "Longitude", "Time (UTC)", "Status", "note"]
    write_table("mine.csv", rows, header, delimiter=";")
    write_table("ais.csv", [report(1, at(0, 0), 100)])
    for name in ("out.csv", "out.csv", "out.gpkg", "out.gpkg", "out.geojson"):
        command("match", "mine.csv", "--ais", "ais.csv", "--output", name)
    assert fields("out.csv", "id", "mmsi", "input_Status", "note", "time") == [
        ["7", "1", "mine", "'+31", "2024-03-05T12:00:00Z"],
        ["8", "1", "", "", "2024-03-05T12:05:00Z"],
    ]
    assert read_json("out.geojson")["features"][0]["geometry"]["coordinates"] == [3, 54]
    for name in ("mine.csv", "ais.csv"):
        with pytest.raises(SystemExit, match="is not as `detect` wrote it"):
            command("match", "mine.csv", "--ais", "ais.csv", "--output", name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,time\n1,2,2024-03-05T12:00", "no column for lon, lat"),
        ("lon,lat\n3,54", "--time"),
        ("lon,lat,time\n3,54,2024-03-05", "time of day"),
        ("lon,lat,time\n3,54,03/05/2024 12:00", "either way round"),
        ("lon,lat,time\n500000,6000000,2024-03-05T12:00", "in degrees"),
        ("lon,lat,time\n3E,54N,2024-03-05T12:00", "plain number"),
        ("lon,lat,time\n#VALUE!,54,2024-03-05T12:00", "plain number"),
    ],
)
def test_a_table_that_cannot_be_matched(text, message):
    Path("mine.csv").write_text(text)
    with pytest.raises(SystemExit, match=message):
        command("match", "mine.csv", "--ais", "ais.csv", "--output", "out.csv")


def test_detect_stops_before_the_search(capsys, monkeypatch):
    monkeypatch.setattr("c_afbifpn.Detector.detect", lambda *_, **__: pytest.fail("it searched"))
    for ais, message in ("nothing.csv", "no AIS file"), ("a.tif", "a.tif"), ("ais.csv", "1"):
        with pytest.raises(SystemExit, match=message):
            command("detect", "a.tif", "--ais", ais, "--output", "out.csv")
    assert "Give that with --time" in capsys.readouterr().err
