"""What detection loads, and what the rest says where Detectron2 is missing."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from PIL import Image

import c_afbifpn
from c_afbifpn.config_text import find_config

from ..support import UTM, command, write_raster

light_only = pytest.mark.skipif(bool(find_spec("torch")), reason="needs an install with no PyTorch")


def run(*words, **options):
    return subprocess.run(
        [sys.executable, *map(str, words)], capture_output=True, text=True, **options
    )


def test_detect_loads_no_pytorch_and_keeps_no_telemetry_record(sea, tmp_path):
    scene, home = write_raster(tmp_path / "a.tif", sea[0], **UTM), tmp_path / "home"
    home.mkdir()
    outside_ci = {
        k: v for k, v in os.environ.items() if k not in ("CI", "OPENVINO_TELEMETRY_OPTOUT")
    }
    words = ["-m", "c_afbifpn.cli", "detect", scene, "--device", "cpu", "-o", tmp_path / "a.csv"]
    done = run("-X", "importtime", *words, env=outside_ci | {"HOME": str(home)})
    loaded = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()
    }
    assert (done.returncode, "openvino" in loaded) == (0, True)
    assert not loaded & {"torch", "detectron2", "duckdb", "pyais", "pyogrio", "scipy"}
    assert not (home / "intel").exists()  # where OpenVINO puts the id that it reports under


def test_the_package_holds_its_configs_and_lists():
    package = Path(c_afbifpn.__file__).parent
    assert (package / "data/ssdd_val.txt").is_file()
    assert find_config("SSDD/ship_lite.yaml").is_relative_to(package.parent)


def test_check_reads_a_folder(tmp_path, capsys):
    Image.new("L", (90, 60)).save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.2 0.3")
    command("check", tmp_path)
    assert "anchors of 14 to 160 px reach an IoU of 0.5 with 100%" in capsys.readouterr().out


@light_only
@pytest.mark.parametrize(
    "words",
    [
        ["export", "-o", "a.onnx"],
        ["compare", "."],
        ["detect", "a.png", "-o", "a.csv", "--model", "c_afbifpn://ship_lite.safetensors"],
        ["detect", "a.png", "-o", "a.csv", "--engine", "torch"],
    ],
)
def test_a_command_that_needs_detectron2_says_how_to_get_it(words, tmp_path):
    done = run("-m", "c_afbifpn.cli", *words, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "conda install -c conda-forge detectron2" in done.stderr


@light_only
@pytest.mark.parametrize(
    "name", ["model_zoo", "add_c_afbifpn_config", "register_dataset", "layers"]
)
def test_a_training_name_says_what_to_install(name):
    with pytest.raises(ImportError, match=" install "):
        getattr(c_afbifpn, name)
