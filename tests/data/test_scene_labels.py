"""Scenes with vector labels, their windows, and the validation cut."""

import csv
import json
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from PIL import Image
from rasterio.warp import transform

from c_afbifpn.config_file import load_config
from c_afbifpn.data import load_dataset
from c_afbifpn.data.points import blob_at
from c_afbifpn.data.windows import in_windows
from c_afbifpn.errors import UserError
from c_afbifpn.inference.detections import Detections
from c_afbifpn.inference.measuring import measure
from c_afbifpn.labels.duplicates import find_leaks
from c_afbifpn.labels.overlaps import find_overlaps
from c_afbifpn.maritime.water import water_heights
from c_afbifpn.scenes.scene import open_scene
from c_afbifpn.scenes.synthetic import draw_sea

from ..support import UTM, command, iou, write_raster
from .layouts import write


def on_map(shape, crs="EPSG:4326"):
    """From the pixels of a scene on `UTM`."""

    def move(pixels):
        x, y = pixels.T * [[10], [-10]] + [[500_000], [6_000_000]]
        return np.column_stack(transform(UTM["crs"], crs, x, y))

    return shapely.transform(shape, move)


def geojson(path, shapes, properties=None, **members):
    features = [
        {"type": "Feature", "geometry": shape.__geo_interface__, "properties": own}
        for shape, own in zip(shapes, properties or [{}] * len(shapes), strict=True)
    ]
    return write(path, json.dumps({"type": "FeatureCollection", "features": features, **members}))


def boxes_of(record):
    return np.reshape([a["bbox"] for a in record["annotations"]], (-1, 4))


def only_record(folder, split="all"):
    (record,) = load_dataset(f"{folder}:{split}").records
    return record


@pytest.fixture
def ships(sea, tmp_path):
    """Their boxes as shapes, in the pixels of `tmp_path/a.tif`."""
    write_raster(tmp_path / "a.tif", sea[0], **UTM)
    return shapely.box(*sea[1].T)


@pytest.mark.parametrize(
    ("name", "crs"),
    [("a.geojson", 4326), ("ships.gpkg", 3857), ("a.shp", 32632), ("a_labels.geojson", 32631)],
)
def test_any_format_and_crs_gives_the_same_boxes(name, crs, ships, sea, tmp_path):
    shapes = on_map(ships, crs := f"EPSG:{crs}")
    if name.endswith("geojson"):  # In metres, it does not even state its CRS.
        geojson(tmp_path / name, shapes)
    else:
        wkb, kinds = shapely.to_wkb(shapes), np.full(len(ships), "ship", object)
        pyogrio.raw.write(
            tmp_path / name, wkb, [kinds], ["Class"], geometry_type="Polygon", crs=crs
        )
    assert boxes_of(only_record(tmp_path)) == pytest.approx(sea[1], abs=0.05)


def test_an_outline_is_kept_and_a_box_is_not_taken_for_one(ships, tmp_path):
    hull = shapely.Polygon([(10, 10), (50, 40), (47, 44), (7, 14)])
    geojson(tmp_path / "a.geojson", on_map([hull, ships[0]]))
    outlined, boxed = only_record(tmp_path)["annotations"]
    assert outlined["rotated_box"] == pytest.approx([10, 10, 50, 40, 47, 44, 7, 14], abs=0.02)
    assert not boxed.keys() & {"segmentation", "rotated_box"}


def test_a_review_of_several_scenes(ships, sea, tmp_path):
    shutil.copy(tmp_path / "a.tif", tmp_path / "b.tif")
    verdicts = [("a.tif", "accepted"), ("a.tif", "rejected"), ("a.tif", ""), ("b.tif", "rejected")]
    rows = [{"class": "ship", "image": i, "review": r, "score": 0.7} for i, r in verdicts]
    geojson(tmp_path / "a.review.geojson", on_map(ships[:4]), rows)
    geojson(tmp_path / "a.geojson", on_map(ships[:1]), [{"image": "a.tif", "score": 0.7}])
    dataset = load_dataset(f"{tmp_path}:all")
    assert boxes_of(dataset.records[0]) == pytest.approx(sea[1][[0, 2]], abs=0.05)
    assert dataset.records[1]["annotations"] == []
    assert "a.geojson" in dataset.remarks[0]


def test_typed_classes_are_one_and_no_feature_is_lost(ships, tmp_path):
    rows = [{"class": name} for name in ("Tug", "tug ", "TUG.")]
    path = geojson(tmp_path / "a.geojson", on_map(ships[:3]), rows)
    assert load_dataset(f"{tmp_path}:all").classes == ["Tug"]
    path.write_text(path.read_text().replace("Polygon", "Polgon", 1))
    with pytest.raises(UserError, match="1 of its features"):
        load_dataset(f"{tmp_path}:all")


def test_a_scene_may_be_called_an_area(ships, tmp_path):
    (tmp_path / "a.tif").rename(tmp_path / "bay_area.tif")
    geojson(tmp_path / "bay_area.geojson", on_map(ships))
    geojson(tmp_path / "bay_area.area.geojson", on_map([shapely.box(0, 0, 520, 399)]))
    assert len(only_record(tmp_path)["annotations"]) == len(ships)


def test_no_output_of_detect_becomes_labels(ships, tmp_path):
    geojson(tmp_path / "a_labels.geojson", on_map(ships[:2]))
    for suffix in ("geojson", "gpkg", "kml", "csv", "json"):
        command("detect", tmp_path / "a.tif", "--output", tmp_path / f"a.{suffix}")
    assert len(only_record(tmp_path)["annotations"]) == 2


def test_a_reviewed_area_with_no_ships_is_background(ships, tmp_path):
    rows = [{"class": "area", "image": "a.tif"}]
    geojson(tmp_path / "a.review.geojson", on_map([shapely.box(0, 0, 200, 100)]), rows)
    record = only_record(tmp_path)
    assert (record["annotations"], round(record["area"].area)) == ([], 20_000)


def test_a_review_in_pixels(sea, tmp_path):
    Image.fromarray(sea[0].clip(0, 255).astype(np.uint8)).save(tmp_path / "a.png")
    rows = [{"image": "a.png", "review": ""}] * len(sea[1])
    geojson(tmp_path / "a.review.geojson", shapely.box(*sea[1].T), rows, coordinates="pixels")
    assert boxes_of(only_record(tmp_path)) == pytest.approx(sea[1])


def test_xview3(sea, tmp_path):
    (folder := tmp_path / "05bc615av").mkdir()
    for name in ("VH_dB", "VV_dB", "bathymetry"):
        write_raster(folder / f"{name}.tif", 20 * np.log10(sea[0] / 900), **UTM)
    rows = ["05bc615av,100,200,True,HIGH", "05bc615av,50,60,,LOW", "05bc615av,9,9,False,HIGH"]
    header = "scene_id,detect_scene_row,detect_scene_column,is_vessel,confidence"
    write(tmp_path / "validation.csv", "\n".join([header, *rows, "absent,1,1,True,HIGH"]))
    dataset = load_dataset(f"{tmp_path}:val")
    (record,) = dataset.records
    assert [path[-9:] for path in record["scene"]] == ["VV_dB.tif", "VH_dB.tif"]
    middles = boxes_of(record).reshape(-1, 2, 2).mean(1)
    assert middles == pytest.approx(np.array([[200.5, 100.5], [60.5, 50.5]]))
    assert [a["difficult"] for a in record["annotations"]] == [False, True]
    assert "not here: absent" in dataset.remarks[0]
    windows = in_windows([record], load_config("ship.yaml"), tmp_path)
    assert [a["bbox"] for a in windows[0]["annotations"]] == boxes_of(record).tolist()


def test_a_spreadsheets_points(ships, tmp_path):
    lon, lat = (f"{v:.7f}".replace(".", ",") for v in on_map(shapely.Point(90, 70)).coords[0])
    write(tmp_path / "a.csv", f"\ufeffShips;;\r\n\r\nLat; Lon ;Kind\r\n{lat};{lon};tug\r\n;;\r\n")
    dataset = load_dataset(f"{tmp_path}:all")
    assert (dataset.classes, dataset.annotations[0]["point"]) == (["tug"], True)
    assert dataset.annotations[0]["bbox"] == pytest.approx([80, 60, 100, 80], abs=0.05)


def test_the_points_of_a_real_scene_lie_on_their_pixels(real_scenes, tmp_path):
    for path in real_scenes.glob("s1_db_30m_los_angeles.*"):
        (tmp_path / path.name).symlink_to(path)
    rows = csv.DictReader(next(tmp_path.glob("*.csv")).read_text().splitlines())
    expected = np.array([[float(row["x"]), float(row["y"])] for row in rows])
    middles = boxes_of(only_record(tmp_path)).reshape(-1, 2, 2).mean(1)
    assert middles == pytest.approx(expected, abs=0.6)


def test_labels_in_a_safe_return_to_the_pixels_that_detect_placed(real_scenes, tmp_path):
    source = next(real_scenes.glob("safe/S1A_IW*/annotation/*001.xml"))
    safe = tmp_path / source.parents[1].name
    write(safe / "annotation" / source.name, source.read_bytes())
    (path := safe / f"measurement/{source.stem}.tiff").parent.mkdir()
    size = (
        int(source.read_text().partition(f"<numberOf{k}>")[2][:5]) for k in ("Samples", "Lines")
    )
    with pytest.warns(rasterio.errors.NotGeoreferencedWarning):
        rasterio.open(
            path, "w", "GTiff", *size, 1, dtype="uint16", tiled=True, sparse_ok=True
        ).close()
    boxes = np.array([[300.0, 200, 330, 215], [20_000, 15_000, 20_010, 15_030]])
    with open_scene(safe, colour=False) as scene:
        scene.place.water_height = water_heights(scene.place)
        corners = measure(replace(Detections.blank(2), boxes=boxes), scene).corners
    geojson(safe.with_suffix(".geojson"), shapely.polygons(corners))
    assert boxes_of(only_record(tmp_path)) == pytest.approx(boxes, abs=0.2)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.geojson": lambda s: shapely.transform(s, np.fliplr)}, "order of its longitudes"),
        ({"a.geojson": lambda _: on_map([shapely.box(0, 0, 500, 400)])}, "has a ship of 5 km"),
        ({"a.geojson": list, "a.review.geojson": list}, "both label"),
        ({"x.geojson": list, "b.tif": None}, "fits both"),
    ],
)
def test_what_is_ambiguous_is_refused(files, message, ships, tmp_path):
    for name, change in files.items():
        if change:
            geojson(tmp_path / name, change(on_map(ships)))
        else:
            shutil.copy(tmp_path / "a.tif", tmp_path / name)
    with pytest.raises(UserError, match=message):
        load_dataset(f"{tmp_path}:all")


def test_windows_show_the_labelled_area_alone(ships, sea, tmp_path):
    geojson(tmp_path / "a.geojson", on_map(ships))
    geojson(tmp_path / "area.geojson", on_map([shapely.Polygon([(0, 0), (520, 0), (0, 400)])]))
    record = only_record(tmp_path)
    inside = sea[1][(sea[1][:, :2] + sea[1][:, 2:]) @ [1 / 520, 1 / 400] < 2]
    assert 0 < len(inside) < len(ships)
    assert boxes_of(record) == pytest.approx(inside, abs=0.05)
    cfg = load_config("ship.yaml", ["INPUT.PIXEL_METRES", (2.0, 6.25)])  # It doubles the scene.
    windows = in_windows([record], cfg, tmp_path)
    assert sum(len(window["annotations"]) for window in windows) >= len(inside)
    shown = np.mean([np.load(window["file_name"]).astype(bool).mean() for window in windows])
    assert 0.4 < shown < 0.8
    for window in windows:
        pixels = np.load(window["file_name"])
        for box in (
            b for b in boxes_of(window) if b.min() > 0 and (b[2:] < pixels.shape[1::-1]).all()
        ):
            assert iou([box], [blob_at(pixels, (box[:2] + box[2:]) / 2, 20)]) > 0.6


def cut(folder):
    return [load_dataset(f"{folder}:auto_{side}").records for side in ("train", "val")]


@pytest.mark.parametrize("dates", [1, 2])
def test_one_place_is_cut_by_area(dates, ships, tmp_path):
    for name in "ab"[:dates]:
        write_raster(tmp_path / f"{name}.tif", np.ones((400, 520), np.uint8), **UTM)
        geojson(tmp_path / f"{name}.geojson", on_map(ships))
    train, val = cut(tmp_path)
    counts = [sum(len(r["annotations"]) for r in side) / dates for side in (train, val)]
    assert sum(counts) == len(ships)
    assert 2 <= counts[1] <= 3
    for a, b in product(train, val):
        assert (a["area"] & b["area"]).area < 1
        assert (a["area"] | b["area"]).area == pytest.approx(520 * 400)
    assert not find_leaks(val, train[:1]) - {str(tmp_path / "b.tif")}


@pytest.mark.parametrize("scenes", [1, 5])
def test_overlapping_chips_stay_on_one_side(scenes, tmp_path):
    rng, places = np.random.default_rng(0), {}
    for scene in range(scenes):
        amplitude = draw_sea(160, 1800 // scenes, 3, rng)[0]
        for x in range(0, amplitude.shape[1] - 159, 100):
            path = tmp_path / f"{rng.integers(1 << 30):x}.jpg"  # The names tell nothing.
            chip = (amplitude[:, x : x + 160] * rng.uniform(1, 2)).clip(0, 255).astype(np.uint8)
            Image.fromarray(chip).save(path, quality=90)
            write(path.with_suffix(".txt"), "0 .5 .5 .1 .1")
            places[str(path)] = scene * 9999 + x
    train, val = ([places[record["file_name"]] for record in side] for side in cut(tmp_path))
    assert 3 <= len(val) <= 4
    assert len(train) >= len(places) - 6
    assert np.abs(np.subtract.outer(train, val)).min() >= 160


def test_hrsids_overlaps_are_found_from_their_pixels(datasets):
    records = load_dataset("hrsid_val").records
    names = [record["file_name"].rpartition("/")[2][:-4].split("_") for record in records]
    frames = [shapely.box(*(int(name[i]) for i in (1, 3, 2, 4))) for name in names]
    true = {
        (i, j)
        for i, j in product(range(len(names)), repeat=2)
        if i < j and names[i][0] == names[j][0] and (frames[i] & frames[j]).area
    }
    assert len(true) > 5
    found = find_overlaps(records)
    assert found <= true
    assert len(true - found) <= 1  # JPEG has wiped out the speckle of one nearly black sea.
