import csv
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from ..support import UTM, command, read_json, write_raster


@pytest.fixture
def folder(sea, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "scenes").mkdir()
    write_raster(folder / "a.tif", sea[0], **UTM)
    Image.fromarray(sea[0].clip(0, 255).astype(np.uint8)).save(folder / "b.PNG")
    return folder


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_csv_and_coco(folder, sea):
    command("detect", "scenes", "--output", "out.csv")
    command("detect", "scenes", "--output", "out.json")
    table, coco = rows("out.csv"), read_json("out.json")["annotations"]
    assert ",".join(table[0]).startswith("image,class,score,xmin,ymin,xmax,ymax,lon,lat")
    assert len(table) == len(coco) == 2 * len(sea[1])
    assert (float(table[0]["lon"]), table[-1]["lon"]) == (pytest.approx(3.03, abs=0.04), "")
    x, _, width, _ = coco[0]["bbox"]
    assert [x, x + width] == pytest.approx([float(table[0]["xmin"]), float(table[0]["xmax"])])


def test_a_file_name_does_not_become_a_formula(folder):
    (folder / "b.PNG").rename("=1+1.png")
    command("detect", "=1+1.png", "--output", "out.csv")
    assert rows("out.csv")[0]["image"] == "'=1+1.png"


def test_no_ships_give_valid_files(folder):
    for name in ("out.geojson", "out.csv", "out.json"):
        command("detect", "scenes/a.tif", "--output", name, "--threshold", 1, "--preview")
    assert read_json("out.geojson")["features"] == []
    assert rows("out.csv") == read_json("out.json")["annotations"] == []


def test_geojson_needs_georeferencing_and_keeps_the_old_output(folder, capsys):
    (output := folder / "out.geojson").write_text(
        earlier := '{"type": "FeatureCollection", "features": []}'
    )
    with pytest.raises(SystemExit, match="1"):
        command("detect", "scenes/b.PNG", "--output", output)
    assert "b.PNG has no georeferencing" in capsys.readouterr().err
    assert output.read_text() == earlier


def test_a_bad_file_is_named_and_a_rerun_skips_finished_scenes(folder, sea, capsys):
    (folder / "bad.tif").write_text("not a raster")
    with pytest.raises(SystemExit, match="1 of 3"):
        command("detect", "scenes", "--output", "scenes/out.csv", "--preview")
    assert "bad.tif is damaged" in capsys.readouterr().err
    first = rows("scenes/out.csv")
    assert len(first) == 2 * len(sea[1])
    assert Image.open("scenes/out_preview/a.scene.png").size == (520, 400)

    def skipped(*options):
        command("detect", "scenes", "--output", "scenes/out.csv", *options)
        return capsys.readouterr().out.count("earlier run")

    (folder / "bad.tif").unlink()
    assert (skipped(), rows("scenes/out.csv")) == (2, first)
    write_raster(folder / "a.tif", sea[0][::-1], **UTM)
    assert (skipped(), skipped("--threshold", 0.3)) == (1, 0)


def test_torchrun_shares_the_scenes(folder):
    pytest.importorskip("torch")
    command("detect", "scenes", "--output", "one.csv")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    detect = ["-m", "c_afbifpn.cli", "detect", "scenes", "--output", "two.csv"]
    text = subprocess.check_output([*launch, *detect], text=True)
    assert text.count("found") == 2
    one, two = (
        [(r["image"], round(float(r["xmin"]))) for r in rows(f)] for f in ("one.csv", "two.csv")
    )
    assert one == two


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--output", "out.txt"], "must end in"),
        (["--threshold", 50], "from 0 to 1"),
        (["--overlap", 1024], "at most half"),
        (["--model", "nothing.safetensors"], "no weights file"),
        (["--land-mask", "nothing.shp"], "no land mask"),
    ],
)
def test_mistakes(options, message, folder):
    with pytest.raises(SystemExit, match=message):
        command("detect", "scenes", "--output", "out.csv", *options)
