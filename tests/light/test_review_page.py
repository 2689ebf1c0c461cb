"""The review page, in headless Chromium."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from rasterio.transform import Affine

from c_afbifpn import match, read_detections, write_detections
from c_afbifpn.inference import Detections
from c_afbifpn.inference.measuring import measure
from c_afbifpn.scenes.scene import open_scene

from ..support import UTM, command, read_json, write_raster
from .fleet import at, read_table, report, seen, when, write_table

NAME = "=</script><img src=x onerror=alert(1)>{script}"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium or google-chrome on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, tmp_path):
    """Writes a page and opens it. It must raise no error, and ask for nothing but itself."""
    faults = []
    with browser.new_context(viewport={"width": 1366, "height": 680}, offline=True) as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda message: faults.append(message.text))
        tab.on("request", lambda r: r.url.endswith("ships.html") or faults.append(r.url))

        def visit(results):
            write_detections(results, path := tmp_path / "ships.html")
            tab.goto(path.as_uri())
            tab.wait_for_selector("#map[data-drawn]")
            return tab

        yield visit
    assert not faults


def drawn(path, boxes):
    """Upright hulls in `boxes`, with falling scores."""
    hulls = (boxes[:, 2:] - boxes[:, :2]) * [0, 1]
    found = Detections.blank(len(boxes), boxes=boxes, hulls=hulls, image=str(path))
    with open_scene(path, False) as scene:
        size = {"width": scene.raster.width, "height": scene.raster.height}
        return measure(replace(found, scores=np.linspace(0.9, 0.3, len(boxes)), **size), scene)


@pytest.fixture
def ships(sea, tmp_path):
    """The first two have AIS, and one more with AIS was missed."""
    found = drawn(write_raster(tmp_path / "S1 & co.tif", sea[0], **UTM), sea[1])
    places = [*found.centres[:2], (3.078, 54.113)]
    rows = [report(i, place, name=NAME) for i, place in enumerate(places, 1)]
    return match(found, write_table(tmp_path / "ais.csv", rows), when())


def saved(tab, button, folder):
    with tab.expect_download() as download:
        tab.click(button)
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def current(tab):
    return tab.get_attribute("[aria-current=true]", "data-id")


@pytest.mark.filterwarnings("ignore:The page has no pictures")
def test_decisions_by_keyboard_survive_a_reload_and_are_saved(visit, ships, tmp_path):
    tab = visit(ships)
    for key in ("a", "r", "ArrowDown", "a", "r", "u"):
        tab.keyboard.press(key)
    tab.reload()
    expect(tab.locator("#progress")).to_contain_text("2 accepted, 1 rejected")
    path = saved(tab, "#save", tmp_path)
    content = read_json(path)
    assert (path.name, set(content)) == ("S1 & co.review.geojson", {"type", "features"})
    rows = [feature["properties"] for feature in content["features"]]
    assert [row["review"] for row in rows[:5]] == ["accepted", "rejected", "", "accepted", ""]
    assert [row["id"] for row in rows] == ships.ids.tolist()
    assert {(row["class"], row["image"]) for row in rows} == {("ship", "S1 & co.tif")}
    hulls = [shapely.Polygon(*f["geometry"]["coordinates"]) for f in content["features"]]
    assert shapely.contains_xy(hulls, ships.centres).all()

    with pytest.raises(SystemExit, match="remove it"):
        command("match", path, "--output", path)
    tab.evaluate("localStorage.clear()")
    expect(visit(read_detections(path)).locator("#progress")).to_contain_text("2 accepted, 1 rej")


def test_filters_and_sorting_give_the_list_of_silent_ships(visit, ships, tmp_path):
    tab = visit(ships)
    tab.uncheck("[name=matched]")
    tab.uncheck("[name=missed]")
    tab.fill("[name=score]", "0.4")
    tab.fill("[name=shortest]", "200")
    tab.select_option("[name=sort]", "-length_m")
    wanted = ships[(ships.status == "unmatched") & (ships.scores >= 0.4) & (ships.length_m >= 200)]
    ids = wanted.ids[np.argsort(-wanted.length_m.round(1), kind="stable")].tolist()
    assert (current(tab), 2 < len(ids) < len(ships) - 3) == (ids[0], True)
    tab.keyboard.press("r")
    assert [row["id"] for row in read_table(saved(tab, "#save-list", tmp_path))] == ids[1:]


def test_names_stay_text_beside_their_crops(visit, ships, tmp_path):
    tab = visit(ships)
    card = tab.locator("article").first
    expect(card.locator(".name")).to_have_text(NAME)
    expect(card).to_contain_text(f"score 0.90 · length {ships.length_m[0]:.0f} m · heading 0°")
    assert card.locator("img").evaluate("image => image.naturalWidth") >= 48
    assert read_table(saved(tab, "#save-list", tmp_path))[0]["ais_name"] == f"'{NAME}"


@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1)])
def test_the_map_has_north_up_and_pans_and_zooms(signs, visit, sea, tmp_path):
    place = UTM | {"transform": UTM["transform"] @ Affine.scale(*signs)}
    tab = visit(ships := drawn(write_raster(tmp_path / "a.tif", sea[0], **place), sea[1]))
    frame = tab.locator("#map").bounding_box()
    middle = np.array([frame["x"] + frame["width"] / 2, frame["y"] + frame["height"] / 2])
    scale = 0.98 * frame["height"] / 400

    def place(i):
        return middle + (ships.middles[i] - [260, 200]) * scale * signs

    brightness = "(map, [x, y]) => map.getContext('2d').getImageData(x, y, 1, 1).data[0]"
    ship = (place(4) - [frame["x"], frame["y"]]).tolist()
    assert tab.locator("#map").evaluate(brightness, ship) > 70
    tab.mouse.click(*place(4))
    assert current(tab) == ships.ids[4]
    tab.mouse.move(*place(5))
    tab.mouse.down()
    tab.mouse.move(*middle, steps=2)
    tab.mouse.up()
    tab.click("#zoom-out")
    tab.mouse.click(*middle + (place(6) - place(5)) / 1.6)
    assert current(tab) == ships.ids[6]


def test_a_review_of_an_area_says_what_was_searched(visit, detector, sea, tmp_path):
    scene = write_raster(tmp_path / "a.tif", sea[0], **UTM)
    found = detector(scene, area=(2.9, 54.0, 3.04, 54.3))
    found.source = {"source": str(scene), "colour": False}
    *ships, area = read_json(path := saved(visit(found), "#save", tmp_path))["features"]
    assert area["properties"] == {"class": "area", "image": "a.tif"}
    assert shapely.geometry.shape(area["geometry"]).bounds[::2] == pytest.approx((3, 3.04))
    assert 0 < len(ships) == len(read_detections(path)[0]) < len(sea[1])


def test_a_picture_with_no_georeferencing_is_saved_in_pixels(visit, sea, tmp_path):
    Image.fromarray(sea[0].clip(0, 255).astype(np.uint8)).save(tmp_path / "chip.png")
    found = replace(drawn(tmp_path / "chip.png", sea[1]), hulls=None)
    content = read_json(saved(visit(found), "#save", tmp_path))
    boxes = [shapely.Polygon(*f["geometry"]["coordinates"]).bounds for f in content["features"]]
    assert (content["coordinates"], np.array(boxes).tolist()) == ("pixels", sea[1].tolist())


def test_a_table_with_no_scene_and_a_scene_with_no_ships(visit, ships):
    expect(visit(match(seen(at(0, 0), at(900, 0)))).locator("article")).to_have_count(2)
    expect(visit(ships[:0]).locator("#empty")).to_be_visible()


def test_five_thousand_ships_make_a_small_page_with_few_cards(visit, tmp_path):
    rng = np.random.default_rng(0)
    Image.fromarray(rng.rayleigh(50, (900, 900)).clip(1, 255).astype("B")).save(tmp_path / "a.png")
    boxes = np.tile(rng.uniform(30, 830, (5000, 2)), 2) + np.array([0, 0, 40, 40])
    tab = visit(found := drawn(tmp_path / "a.png", boxes))
    assert (tmp_path / "ships.html").stat().st_size < 24e6  # which leaves 6 MB for any overview
    tab.select_option("[name=sort]", "score")
    assert (current(tab), tab.locator("article").count() < 15) == (found.ids[-1], True)
