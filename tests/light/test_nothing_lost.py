"""Outputs that must not be replaced, results that must not be reused, and secrets."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyogrio
import pytest
import rasterio.shutil
from PIL import Image

from c_afbifpn.inference.sources import fetch

from ..support import UTM, command, read_json, write_raster


@pytest.fixture
def scene(sea, tmp_path):
    return write_raster(tmp_path / "a.tif", sea[0], **UTM)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("out.csv", lambda text: text.replace("\n", ",checked\n", 1)),
        ("out.csv", lambda _: "name,lon,lat\n"),
        ("out.geojson", lambda text: text.replace('"class"', '"note": "tanker", "class"', 1)),
        ("out.json", lambda text: text.replace('"score"', '"drawn"', 1)),
        ("out.json", lambda _: json.dumps({"info": {}, "images": [{"id": 1}], "annotations": []})),
        ("out.json", lambda _: "[1"),
        ("out.kml", lambda text: text.replace('"class"', '"note"', 1)),
        ("out.kml", lambda _: "<kml/>"),
        ("out.html", lambda _: "<p>My notes"),
    ],
)
def test_only_our_own_output_is_replaced(name, edit, scene, tmp_path):
    for _ in range(2):
        command("detect", scene, "--output", output := tmp_path / name)
    output.write_text(text := edit(output.read_text()))
    with pytest.raises(SystemExit, match="is not as `detect` wrote it"):
        command("detect", scene, "--output", output)
    assert output.read_text() == text


def test_a_geopackage_with_another_layer_is_kept(scene, tmp_path):
    for _ in range(2):
        command("detect", scene, "--output", output := tmp_path / "out.gpkg")
    pyogrio.raw.write(output, None, [np.ones(1)], ["note"], layer="mine")
    with pytest.raises(SystemExit, match="is not as `detect` wrote it"):
        command("detect", scene, "--output", output)


def test_a_rerun_notices_a_vrts_source_and_a_side_file(scene, sea, tmp_path, capsys):
    rasterio.shutil.copy(scene, tmp_path / "inner.vrt", driver="VRT")
    outer = (tmp_path / "inner.vrt").read_text().replace("a.tif", "inner.vrt")
    (tmp_path / "outer.vrt").write_text(outer)
    Image.new("L", (40, 40)).save(tmp_path / "b.png")

    def reused():
        command(
            "detect", tmp_path / "outer.vrt", tmp_path / "b.png", "--output", tmp_path / "o.csv"
        )
        return ["earlier run" in line for line in capsys.readouterr().out.splitlines()[:2]]

    assert (reused(), reused()) == ([False, False], [True, True])
    write_raster(scene, sea[0][::-1], **UTM)
    assert reused() == [False, True]
    (tmp_path / "b.pgw").write_text("10\n0\n0\n-10\n500005\n5999995\n")
    assert reused() == [True, False]


@pytest.fixture
def server(sea, tmp_path):
    """Serves a cloud-optimised GeoTIFF to a request with the token, and counts the bytes."""
    large = write_raster(
        tmp_path / "large.tif", np.tile(sea[0] * 9, (8, 8)).astype(np.uint16), **UTM
    )
    rasterio.shutil.copy(
        large, tmp_path / "cog.tif", driver="COG", compress="none", overviews="none"
    )
    content, sent = (tmp_path / "cog.tif").read_bytes(), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/a.tif?sig=SECRET":
                return self.send_error(403)
            first, last = self.headers.get("Range", "-").removeprefix("bytes=").split("-")
            part = content[int(first or 0) : int(last or len(content)) + 1]
            self.send_response(206 if first else 200)
            self.send_header("Content-Length", str(len(part)))
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            self.end_headers()
            if self.command == "GET":
                sent.append(len(part) / len(content))
                self.wfile.write(part)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://me:SECRET@127.0.0.1:{running.server_port}", sent
        running.shutdown()


def test_a_url_is_read_in_windows_and_keeps_its_secrets(server, tmp_path):
    (address, sent), folder = server, tmp_path / "out"
    urls = [f"{address}/{name}.tif?sig=SECRET" for name in ("a", "refused")]
    words = ["detect", *urls, "--area", "3,54.12,3.05,54.15", "--output", folder / "a.json"]
    done = subprocess.run(
        [sys.executable, "-m", "c_afbifpn.cli", *words], capture_output=True, text=True
    )
    assert "refused.tif could not be read" in done.stderr
    assert read_json(folder / "a.json")["annotations"]
    assert 0 < sum(sent) < 0.5
    command("detect", urls[0], "--area", "3,54.12,3.05,54.15", "--output", folder / "a.html")
    assert "data:image/jpeg" in (folder / "a.html").read_text()
    written = [f"{path} {path.read_text()}" for path in folder.rglob("*") if path.is_file()]
    assert "SECRET" not in " ".join([done.stdout, done.stderr, *written])


@pytest.mark.parametrize("source", ["hf://me/ships@v2/sub/a.onnx", "hf://me/ships/sub/a.onnx@v2"])
def test_a_hub_revision_is_asked_for(source, monkeypatch):
    asked = []
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda url, **_: asked.append(url))
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda *names, revision: "|".join([*names, revision])
    )
    assert fetch(source).as_posix() == "me/ships|sub/a.onnx|v2"
    assert asked[0].endswith("/me/ships/resolve/v2/sub/a.onnx")
