import shutil
import subprocess
import sys

from .support import ROOT


def python(*words, **options):
    return subprocess.run(
        [sys.executable, *map(str, words)], capture_output=True, text=True, **options
    )


def test_the_wheel_works_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("c_afbifpn", "configs"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
        source,
        check=True,
    )
    script = (
        "import c_afbifpn as c; c.Detector(); print(c.data.builtin.SSDD_VAL.is_file());"
        "print(c.model_zoo.get_config_file('SSDD/ship_lite.yaml'))"
    )
    done = python("-c", script, cwd=site)
    assert done.stdout.split() == ["True", str(site / "c_afbifpn/configs/SSDD/ship_lite.yaml")]


def test_without_detectron2_the_import_says_how_to_get_it():
    assert "conda-forge" in python("-S", "-c", "import c_afbifpn", cwd=ROOT).stderr
