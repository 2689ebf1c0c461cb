"""Build a conda environment from environment.yml, with or without a conda client.

Usage: python3 tools/create_env.py PREFIX

This runs on the machine's bare Python, so it needs only the standard library and pip or venv.
"""

from __future__ import annotations

import asyncio
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SPEC = Path(__file__).resolve().parents[1] / "environment.yml"


def create_with_rattler(prefix: Path, scratch: Path) -> None:
    """Solve and install with py-rattler, which is fetched into `scratch`."""
    python = sys.executable
    if importlib.util.find_spec("pip") is None:
        subprocess.run([python, "-m", "venv", scratch / "venv"], check=True)
        python = str(scratch / "venv/bin/python")
    packages = ["py-rattler>=0.15,<0.31", "pyyaml"]
    target = scratch / "packages"
    subprocess.run(
        [python, "-m", "pip", "install", "-q", "--target", target, *packages], check=True
    )
    sys.path.insert(0, str(target))
    import rattler
    import yaml

    async def solve_and_install() -> None:
        specs = yaml.safe_load(SPEC.read_text())["dependencies"]
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
        await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())

    asyncio.run(solve_and_install())


def main() -> None:
    prefix = Path(sys.argv[1]).resolve()
    if (prefix / "conda-meta").is_dir():
        shutil.rmtree(prefix)
    client = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    if client:
        command = [client, "env", "create", "--yes", "--quiet", "-p", str(prefix), "-f", str(SPEC)]
        subprocess.run(command, check=True)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            create_with_rattler(prefix, Path(scratch))


if __name__ == "__main__":
    main()
