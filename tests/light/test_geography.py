import json

import cv2
import numpy as np
import pyogrio
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio.transform import Affine, from_origin
from rasterio.warp import transform

from c_afbifpn.errors import UserError
from c_afbifpn.inference import Detections, write_detections
from c_afbifpn.maritime.regions import open_mask
from c_afbifpn.scenes.georeference import course, from_control_points
from c_afbifpn.scenes.scene import open_scene

from ..support import UTM, read_json, write_raster


def from_utm(pixels, crs):
    pixels = np.asarray(pixels, float)
    return np.array(
        transform(UTM["crs"], crs, 500_000 + 10 * pixels[:, 0], 6_000_000 - 10 * pixels[:, 1])
    ).T


@pytest.fixture
def scene(sea, tmp_path):
    return write_raster(tmp_path / "scene.tif", sea[0], **UTM)


def test_positions_and_sizes_from_an_affine_transform(detector, scene):
    found = detector(scene)
    centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
    assert found.centres == pytest.approx(from_utm(centres, "EPSG:4326"), abs=1e-8)
    # On its central meridian, UTM shrinks the ground by 0.9996.
    assert found.metres == pytest.approx(
        (found.boxes[:, 2:] - found.boxes[:, :2]) * 10 / 0.9996, rel=1e-5
    )


@pytest.mark.parametrize(("turn", "squash"), [(0, 1), (40, 1), (-100, 1), (0, 1.2)])
def test_lengths_and_headings_are_on_the_ground(turn, squash, detector, tmp_path):
    """A hull of 40 x 8 px points 30 degrees right of up, in an image that is turned on the map."""
    hull = np.zeros((200, 200), np.uint8)
    cv2.ellipse(hull, ((100, 100), (8, 40), 30), 1, -1)
    speckle = np.sqrt(np.random.default_rng(0).gamma(4.4, 1, hull.shape))
    grid = UTM["transform"] @ Affine.rotation(turn) @ Affine.scale(1, squash)
    pixels = (speckle * (1 + 15 * cv2.blur(hull.astype(float), (2, 2)))).astype(np.float32)
    found = detector(write_raster(tmp_path / "a.tif", pixels, crs=UTM["crs"], transform=grid))
    east, north = 200, 346.4 * squash
    assert found.length_m == pytest.approx([np.hypot(east, north)], rel=0.12)
    assert found.heading_deg == pytest.approx(
        [(np.degrees(np.arctan2(east, north)) + turn) % 180], abs=4
    )


@given(st.sampled_from([-179.9, 0, 41, 179.5]), st.sampled_from([-70, 0, 52, 84]))
def test_control_points_are_right_to_a_pixel_between_them(lon, lat):
    def truth(pixels):  # 10 m pixels of a bent swath
        x, y = (pixels - [12_500, 8_350]).T * 10.0
        bent = x + 150 * np.sin(x / 40_000), y + 1e-7 * x * x
        return np.array(transform(f"+proj=tmerc +lon_0={lon} +lat_0={lat}", "EPSG:4326", *bent)).T

    grid = np.dstack(np.meshgrid(np.linspace(0, 25_000, 21), np.linspace(0, 16_700, 10))).reshape(
        -1, 2
    )
    place = from_control_points(grid, truth(grid), "EPSG:4326")
    others = np.random.default_rng(0).uniform([1300, 1900], [23_700, 14_800], (200, 2))
    assert course(place.locate(grid), truth(grid))[1].max() < 0.01
    assert course(place.locate(others), truth(others))[1].max() < 10


def test_geojson_is_anticlockwise_and_cut_at_the_antimeridian(detector, sea, tmp_path):
    middle = (sea[1][0, 0] + sea[1][0, 2]) / 2
    place = {"crs": "EPSG:4326", "transform": from_origin(180 - middle * 1e-4, 10, 1e-4, 1e-4)}
    found = detector(write_raster(tmp_path / "a.tif", sea[0], **place))
    write_detections(found, tmp_path / "a.geojson")
    features = read_json(tmp_path / "a.geojson")["features"]
    shapes = [shapely.from_geojson(json.dumps(feature["geometry"])) for feature in features]
    assert any(shape.geom_type == "MultiPolygon" for shape in shapes)
    areas = (found.boxes[:, 2:] - found.boxes[:, :2]).prod(1) * 1e-8
    assert shapely.area(shapes) == pytest.approx(areas, rel=1e-3)
    assert all(part.exterior.is_ccw for part in shapely.get_parts(shapes))
    assert np.abs(shapely.get_coordinates(shapes)[:, 0]).max() <= 180
    assert pyogrio.read_info(tmp_path / "a.geojson")["features"] == len(found)
    assert found.metres.max() < 1000
    assert (
        Detections.from_dict(json.loads(json.dumps(found.to_dict()))).to_dict() == found.to_dict()
    )


def write_polygons(path, crs, *windows):
    rings = [shapely.get_coordinates(shapely.box(*window)) for window in windows]
    polygons = shapely.to_wkb([shapely.Polygon(from_utm(ring, crs)) for ring in rings])
    pyogrio.raw.write(path, polygons, [], [], geometry_type="Polygon", crs=crs)
    return path


@pytest.mark.parametrize("name", ["land.geojson", "land.shp", "land.gpkg", "land.tif"])
@pytest.mark.filterwarnings("ignore:The land mask")
def test_a_land_mask_drops_what_is_on_land(name, detector, scene, tmp_path):
    path, coast = tmp_path / name, 300
    if name.endswith(".tif"):
        (west, north), (shore, _) = from_utm([[-200, -200], [coast, 200]], "EPSG:3857")
        land = np.tile(np.arange(1000) < 500, (1000, 1)).astype(np.uint8)
        cell = (shore - west) / 500
        write_raster(path, land, crs="EPSG:3857", transform=from_origin(west, north, cell, cell))
    else:
        crs = "EPSG:4326" if name.endswith("json") else "EPSG:3035"
        write_polygons(path, crs, (-50, -50, coast, 100), (-50, 100, coast, 500))
    everything, at_sea = detector(scene).boxes, detector(scene, land_mask=path).boxes
    expected = everything[(everything[:, 0] + everything[:, 2]) / 2 > coast]
    assert 0 < len(expected) < len(everything)
    assert at_sea == pytest.approx(expected, abs=1.5)
    with open_scene(scene, False) as opened, open_mask(path, opened, 100) as mask:
        assert (mask.covers((0, 0, 256, 256)), mask.covers((64, 0, 320, 256))) == (True, False)


@pytest.mark.filterwarnings("ignore:The land mask")
def test_land_and_nodata_tiles_are_skipped(detector, scene, tmp_path, monkeypatch):
    monkeypatch.setattr(
        type(detector.engine), "__call__", lambda _, tiles: [pytest.fail("it ran") for _ in tiles]
    )
    mask = write_polygons(tmp_path / "land.gpkg", "EPSG:4326", (-50, -50, 600, 500))
    assert len(detector(scene, land_mask=mask)) == len(detector(np.zeros((600, 600)))) == 0


def test_masks_that_cannot_be_used(detector, scene, sea, tmp_path):
    line = {"type": "LineString", "coordinates": [[3, 45], [4, 46]]}
    (tmp_path / "coast.geojson").write_text(json.dumps(line))
    (tmp_path / "text.geojson").write_text("land")
    write_polygons(tmp_path / "bare.shp", "EPSG:4326", (0, 0, 9, 9)).with_suffix(".prj").unlink()
    (tmp_path / "typed.geojson").write_text('{"type": "Feature", "geometry": null}')
    cases = {
        "typed.geojson": "no geometry",
        "coast.geojson": "land polygons",
        "text.geojson": "not be read",
        "bare.shp": "no CRS",
    }
    for name, message in cases.items():
        with pytest.raises(UserError, match=message):
            detector(scene, land_mask=tmp_path / name)
    with pytest.raises(UserError, match="no georeferencing"):
        detector(sea[0], land_mask=tmp_path / "coast.geojson")
