"""Sentinel-1's geometry, against a range-Doppler solution that goes from place to pixel."""

import shutil
import zipfile
from datetime import datetime
from xml.etree import ElementTree

import numpy as np
import pyproj
import pytest
import rasterio
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import Affine

from c_afbifpn.errors import UserError
from c_afbifpn.inference import Detections
from c_afbifpn.inference.measuring import measure
from c_afbifpn.maritime.assigning import Sightings, as_drawn
from c_afbifpn.maritime.tracks import States, to_places, to_space, towards
from c_afbifpn.maritime.water import water_heights
from c_afbifpn.scenes.georeference import course, from_control_points, reproject
from c_afbifpn.scenes.scene import Scene, open_scene
from c_afbifpn.scenes.sentinel1 import Annotation, usual_incidences

from ..support import UTM, write_raster

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture(params=["S1A_IW*", "S1C_S4*"])
def annotation(request, real_scenes):
    return next(real_scenes.glob(f"safe/{request.param}/annotation/*001.xml"))


def pixel_of(path, lon, lat, height):
    """By bisection on the stated velocities, and by the slant-to-ground polynomials."""
    tree = ElementTree.parse(path)
    start = datetime.fromisoformat(tree.findtext(".//productFirstLineUtcTime"))

    def series(items, time, values, at, degree):
        times = np.array(
            [(datetime.fromisoformat(i.findtext(time)) - start).total_seconds() for i in items]
        )
        near = np.argsort(np.abs(times - at))[: degree + 1]
        return np.polyfit(times[near] - at, np.array([values(items[i]) for i in near]), degree)[-1]

    def state(kind, at):
        return series(
            tree.findall(".//orbit"), "time", lambda o: [float(v.text) for v in o.find(kind)], at, 5
        )

    point = np.array(pyproj.Transformer.from_crs(4979, 4978).transform(lat, lon, height))
    early, late = -5, 35
    while late - early > 1e-5:
        at = (early + late) / 2
        early, late = (
            (at, late)
            if (point - state("position", at)) @ state("velocity", at) > 0
            else (early, at)
        )
    slant = np.linalg.norm(point - state("position", at))

    def ground(step):
        terms = np.array(step.findtext("srgrCoefficients").split(), float)
        return np.polyval(terms[::-1], slant - float(step.findtext("sr0")))

    metres = series(tree.findall(".//coordinateConversionList/*"), "azimuthTime", ground, at, 1)
    return np.array([metres / 10, at / float(tree.findtext(".//azimuthTimeInterval"))]) + 0.5


@pytest.mark.parametrize("height", [0, 900])
def test_a_pixel_lies_where_the_orbit_puts_it(height, annotation):
    product = Annotation(annotation.read_bytes())
    place = product.georeference(*product.size)
    for pixel in np.random.default_rng(0).uniform(0, product.size, (6, 2)):
        assert pixel_of(annotation, *place.locate(pixel, heights=height), height) == pytest.approx(
            pixel, abs=0.1
        )
    grid = product.grid
    assert course(place.locate(grid[:, :2] + 0.5, heights=grid[:, 4]), grid[:, 2:4])[1].max() < 20


def test_a_moving_ship_is_expected_where_the_orbit_draws_it(annotation):
    """A radar puts a ship where its range stops changing, whoever's motion makes it so."""
    product, lon_lat = Annotation(annotation.read_bytes()), pyproj.Geod(ellps="WGS84")
    place, pixel = product.georeference(*product.size), product.size * [0.7, 0.4]
    ship, seen = place.locate(pixel, heights=0), (pixel[1] - 0.5) * product.line_seconds
    states = product.tree.findall(".//orbit")
    times = [(datetime.fromisoformat(s.findtext("time")) - product.start) for s in states]
    positions = [[float(v.text) for v in s.find("position")] for s in states]
    orbit = np.polyfit([t.total_seconds() - seen for t in times], positions, 5)
    moments = np.linspace(-0.2, 0.2, 801)
    lon, lat, _ = lon_lat.fwd(*np.broadcast_arrays(*ship, 60, 8 * moments))
    path = pyproj.Transformer.from_crs(4979, 4978).transform(lat, lon, 0 * lat)
    ranges = np.linalg.norm([np.polyval(a, moments) for a in orbit.T] - np.array(path), axis=0)
    drawn = pixel + np.array([0, moments[ranges.argmin()] / product.line_seconds])

    boxes = np.tile(drawn, 2)[None] + [-5, -5, 5, 5]
    found = Detections.blank(1, boxes=boxes, width=product.size[0], height=product.size[1])
    place.water_height = lambda at: np.zeros(len(at))
    found = measure(found, Scene("a", [], "", "", None, place))
    seen_as = Sightings(found.centres, *np.zeros((2, 1)), found.look_deg, found.incidence_deg)
    state = States(to_space(ship[None]), 8 * towards(ship[None], 60), *np.zeros((3, 1)))
    assert course(found.centres, ship[None])[1] > 300
    assert course(to_places(as_drawn(state, seen_as, 0)[0]), found.centres)[1] < 15
    assert place.find(ship[None], product.size / 2) == pytest.approx(pixel[None], abs=0.01)


def test_the_grid_alone_is_right_at_sea_level_along_its_rows(annotation):
    product = Annotation(annotation.read_bytes())
    pixels, places, heights, angles = np.split(
        product.grid + np.array([0.5, 0.5, 0, 0, 0, 0]), [2, 4, 5], 1
    )
    exact = product.georeference(*product.size).locate(pixels, heights=0)
    usual = usual_incidences(pixels, places)
    assert (usual is None) == ("s4" in annotation.name)
    for incidences, metres in [(angles[:, 0], 20)] + [(usual, 40)] * (usual is not None):
        place = from_control_points(pixels, places, "EPSG:4326", heights[:, 0], incidences)
        assert np.quantile(course(place.locate(pixels, heights=0), exact)[1], 0.95) < metres


@pytest.mark.parametrize("zipped", [False, True])
def test_a_product_with_no_control_points_takes_place_and_time_from_its_annotation(
    zipped, annotation, tmp_path
):
    product, safe = Annotation(annotation.read_bytes()), tmp_path / "S1B_IW_19990101T000000/a.SAFE"
    for folder in ("annotation", "measurement"):
        (safe / folder).mkdir(parents=True)
    shutil.copy(annotation, safe / "annotation")
    width, height = (product.size / 20).astype(int)
    write_raster(safe / f"measurement/{annotation.stem}.tiff", np.ones((height, width), np.uint16))
    if zipped:
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            for path in safe.rglob("*.*"):
                archive.write(path, path.relative_to(safe.parent))
    with open_scene(tmp_path / "a.zip" if zipped else safe, False) as scene:
        corner = scene.place.locate(
            np.array([width, height]) - 0.5 / 20, heights=product.grid[-1, 4]
        )
        assert course(corner, product.grid[-1, 2:4])[1] < 20
        last = ElementTree.parse(annotation).findtext(".//productLastLineUtcTime")
        assert scene.timing.text(height)[:21] == last[:21]


def hilly_grid(west, north, heights):
    """Control points of 10 m pixels, seen from the west at 35 degrees, with `heights` by column."""
    plane = f"+proj=aeqd +lon_0={west} +lat_0={north}"
    rows = [(x * 300, y * 300, h) for y in range(3) for x, h in enumerate(heights)]
    x, y, z = np.array(rows, float).T
    places = reproject(
        np.column_stack([10 * x + z / np.tan(np.radians(35)), -10 * y]), plane, "EPSG:4326"
    )
    return np.column_stack([x, y]), places, z, plane


@pytest.mark.parametrize(
    ("west", "north", "heights", "water"),
    [(3, 54, [0, 0, 600, 900], 0), (6.5, 46.49, [372, 372, 372, 900], 372)],
    ids=["sea", "Lake Geneva"],
)
def test_a_ship_lies_at_the_height_of_its_water(west, north, heights, water):
    pixels, places, z, plane = hilly_grid(west, north, heights)
    place = from_control_points(pixels, places, "EPSG:4326", z, np.full(len(z), 35))
    place.water_height = water_heights(place)
    expected = [7000 + water / np.tan(np.radians(35)), -3000]
    assert place.locate(np.array([700, 300]), plane) == pytest.approx(expected, abs=2)


def test_control_points_alone_show_how_heights_moved_them(tmp_path):
    pixels, places, z, plane = hilly_grid(3, 54, [0, 0, 600, 0])
    points = [
        GroundControlPoint(y, x, *at, h) for (x, y), at, h in zip(pixels, places, z, strict=True)
    ]
    path = write_raster(
        tmp_path / "a.tif", np.ones((600, 900), np.uint8), gcps=points, crs="EPSG:4326"
    )
    with open_scene(path, False) as scene:
        assert scene.place.locate(np.array([600, 200]), plane) == pytest.approx(
            [6000, -2000], abs=2
        )


def test_each_ship_has_the_time_of_its_line(detector, sea, tmp_path):
    points = [
        GroundControlPoint(y, x, 3 + x / 1e4, 54 - y / 1e4) for x in (0, 520) for y in (0, 400)
    ]
    name = "s1a-iw-grd-vv-20240102t030400-20240102t030420-001.tiff"
    found = detector(write_raster(tmp_path / name, sea[0], gcps=points, crs="EPSG:4326"))
    assert [float(time[17:-1]) for time in found.times] == pytest.approx(
        found.middles[:, 1] / 20, abs=0.002
    )


def test_world_files_and_rpcs(tmp_path):
    Image.new("L", (80, 60)).save(picture := tmp_path / "a.png")
    picture.with_suffix(".pgw").write_text("10\n0\n0\n-10\n500005\n5999995\n")
    picture.with_suffix(".prj").write_text(
        rasterio.CRS.from_string(UTM["crs"]).to_wkt(version="WKT1_ESRI")
    )
    with open_scene(picture, False) as scene:
        assert scene.place.locate(np.array([8, 6]), UTM["crs"]) == pytest.approx(
            [500_080, 5_999_940]
        )
    term = np.eye(20).tolist()
    rpcs = RPC(
        0,
        500,
        54,
        0.003,
        term[0],
        [-t for t in term[2]],
        30,
        30,
        3,
        0.004,
        term[0],
        term[1],
        40,
        40,
    )
    with open_scene(
        write_raster(tmp_path / "b.tif", np.ones((60, 80), "B"), rpcs=rpcs), False
    ) as scene:
        assert scene.place.locate(np.array([50.5, 20.5])) == pytest.approx(
            [3.001, 54.001], abs=2e-6
        )


@pytest.mark.parametrize(
    "place",
    [
        UTM | {"crs": "EPSG:4326"},
        UTM | {"transform": Affine(10, 0, 5e8, 0, -10, 6e6)},
        UTM | {"transform": Affine(1e-9, 0, 5e5, 0, -1e-9, 6e6)},
        {
            "crs": "EPSG:4326",
            "gcps": [GroundControlPoint(y, x, x, 900 + y) for x in (0, 9) for y in (0, 9)],
        },
    ],
)
def test_impossible_georeferencing_gets_a_sentence(place, detector, tmp_path):
    with pytest.raises(UserError, match="impossible georeferencing"):
        detector(write_raster(tmp_path / "a.tif", np.ones((9, 9), np.uint8), **place))
