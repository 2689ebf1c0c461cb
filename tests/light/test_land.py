import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from rasterio.transform import from_origin

from c_afbifpn.errors import InputWarning, UserError
from c_afbifpn.maritime.shoreline import look_up
from c_afbifpn.scenes.raster import GdalRaster
from c_afbifpn.scenes.synthetic import draw_sea

from ..support import UTM, command, iou, read_json, write_raster
from .test_geography import from_utm, write_polygons

INLAND = {"crs": "EPSG:32631", "transform": from_origin(500_000, 5_000_000, 10, 10)}  # France


@pytest.mark.parametrize(
    ("place", "level", "km"),
    [
        ((1.45, 51.02), 0, (11, 17)),  # the middle of the Strait of Dover, which is 33 km wide
        ((-123.393, -48.877), 0, (2670, 2700)),  # Point Nemo, 2,688 km from land
        ((-87.0, 43.5), 2, (35, 65)),  # Lake Michigan
        ((10, 23), 1, (500, 1500)),
        ((-179.99, -16.3), 0, (0, 25)),  # Fiji
    ],
)
def test_known_places(place, level, km):
    shore = look_up(np.array([place, place]))
    assert shore.level.tolist() == [level] * 2
    assert km[0] < shore.km[0] < km[1]


def town(height, width):
    """Blocks of all brightnesses, with long bright buildings among them."""
    rng = np.random.default_rng(1)
    blocks = cv2.resize(
        rng.lognormal(4.3, 0.6, (height // 20, width // 20)), (width, height), interpolation=0
    )
    return (blocks * draw_sea(height, width, 25, rng)[0] / 24).astype(np.float32)


def test_a_river_keeps_its_ships_and_the_town_loses_most_of_its_own(detector, tmp_path):
    river, ships = draw_sea(110, 700, 6, np.random.default_rng(2))
    pixels = town(600, 700)
    pixels[240:350] = river / 1.5
    found = detector(write_raster(tmp_path / "a.tif", pixels, **INLAND))
    assert iou(ships + np.array([0, 240, 0, 240]), found.boxes).max(1).min() > 0.4
    assert len(found) - len(ships) <= (len(detector(pixels)) - len(ships)) / 4
    assert not found.shore_km.any()


def test_an_islet_on_the_map_is_no_ship():
    rockall, beside = look_up(np.array([[-13.6875, 57.5963], [-13.7, 57.6]])).islet
    assert (rockall, beside) == (True, False)


def test_open_water_overrules_the_map(detector, sea, tmp_path):
    assert len(detector(write_raster(tmp_path / "a.tif", sea[0], **INLAND))) == len(sea[1])


def test_even_land_that_is_far_brighter_than_the_sea_is_no_open_water(detector, sea, tmp_path):
    pixels = np.hstack([sea[0], sea[0], 5 * sea[0]])  # A city is 14 dB up, and as even.
    found = detector(write_raster(tmp_path / "a.tif", pixels, **INLAND))
    assert (found.middles[:, 0] < 1040).sum() == 2 * len(sea[1])
    assert (detector(pixels).middles[:, 0] > 1200).any()
    assert not (found.middles[:, 0] > 1200).any()


@pytest.mark.parametrize("cell", ["", "n/a", "NaN", "3.0 E"])
def test_a_platform_with_no_position_is_named(cell, detector, sea, tmp_path):
    (mask := tmp_path / "rigs.csv").write_text(f"name,lon,lat\nA,3.01,54.1\n ,,\nB,{cell},54.1\n")
    with pytest.raises(UserError, match=r"row 3 \(B"):
        detector(write_raster(tmp_path / "a.tif", sea[0], **UTM), land_mask=mask)


def test_real_land_gives_nothing_and_a_coarse_scene_says_so(detector, real_scenes):
    assert len(detector(real_scenes / "s1_float32_db_utm.tif")) == 0
    with pytest.raises(UserError, match="too coarse to show ships"):
        detector(real_scenes / "s1_grd_uint16_gcps.tif")


def test_the_rules_for_ships_spare_other_objects(detector, monkeypatch):
    pixels = np.random.default_rng(0).rayleigh(20, (400, 400)).astype(np.float32)
    cv2.ellipse(pixels, ((200, 200), (120, 22), 20), 400, -1)
    assert (len(detector(pixels, pixel_size=3)), len(detector(pixels, pixel_size=12))) == (1, 0)
    monkeypatch.setattr(detector, "model", replace(detector.model, classes=["slick"]))
    assert detector(pixels, pixel_size=12).length_m == pytest.approx([1440], rel=0.1)


@pytest.fixture
def scene(sea, tmp_path):
    return write_raster(tmp_path / "scene.tif", sea[0], **UTM)


@pytest.mark.parametrize("kind", ["geojson", "csv"])
def test_masks_add_up_and_points_have_a_radius(kind, detector, scene, tmp_path):
    everything = detector(scene)
    lon, lat = from_utm(everything.middles[:1] + 4, "EPSG:4326")[0]
    if kind == "csv":
        text = f"\ufeffName,Latitude,Longitude\r\nrig,{lat},{lon}\r\n"
    else:
        point = {"type": "Point", "coordinates": [lon, lat]}
        text = json.dumps({"type": "Feature", "properties": {"radius": 70}, "geometry": point})
    (rigs := tmp_path / f"rigs.{kind}").write_text(text, encoding="utf-8")
    coast = write_polygons(tmp_path / "coast.gpkg", "EPSG:4326", (-9, -9, 120, 500))
    expected = everything[1:][everything.middles[1:, 0] > 120]
    found = detector(scene, land_mask=[coast, rigs], mask_radius=70 if kind == "csv" else 5)
    assert found.boxes == pytest.approx(expected.boxes)


@pytest.mark.parametrize(
    ("window", "doubt"),
    [((-9, -9, 450, 500), "may be inverted"), ((900, 0, 990, 90), "covers nothing")],
)
def test_a_doubtful_mask_is_named(window, doubt, detector, scene, tmp_path):
    with pytest.warns(InputWarning, match=f"mask.gpkg .*{doubt}"):
        detector(scene, land_mask=write_polygons(tmp_path / "mask.gpkg", "EPSG:4326", window))


@pytest.mark.parametrize("kind", ["box", "file"])
def test_an_area_alone_is_read(kind, detector, sea, tmp_path, monkeypatch):
    scene = write_raster(tmp_path / "a.tif", np.tile(sea[0], (4, 4)), **UTM)
    (west, south), (east, north) = from_utm([[0, 400], [520, 0]], "EPSG:4326")
    area = (
        (west, south, east, north)
        if kind == "box"
        else write_polygons(tmp_path / "a.shp", "EPSG:3035", (0, 0, 520, 400))
    )
    windows, read = [], GdalRaster.read
    monkeypatch.setattr(GdalRaster, "read", lambda self, *w: windows.append(w) or read(self, *w))
    found = detector(scene, area=area)
    assert len(found) == len(sea[1])
    assert iou(sea[1], found.boxes).max(1).min() > 0.4
    assert np.max(windows) < 800


def test_an_area_in_the_west_as_people_type_it(sea, tmp_path):
    scene, output = (
        write_raster(tmp_path / "a.tif", sea[0], **UTM | {"crs": "EPSG:32625"}),
        tmp_path / "a.json",
    )
    for words in (["-34,54,-32,55"], ["-34", "54", "-32", "55"], ["-34,", "54,", "-32,", "55"]):
        command("detect", "--area", *words, scene, "--output", output)
        assert len(read_json(output)["annotations"]) == len(sea[1])
    with pytest.raises(SystemExit, match="No input meets the area"):
        command("detect", scene, "--area", "54,-34,55,-32", "--output", output)
