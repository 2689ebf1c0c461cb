#!/usr/bin/env bash
# Usage: tools/test_light.sh PYTHON
# Builds the wheel, installs it alone in a new environment, and runs the tests of detection there.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
DETECTRON2_DATASETS=$(realpath -m "${DETECTRON2_DATASETS:-$root/datasets}")
export DETECTRON2_DATASETS
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

mkdir source
cp -r "$root"/{c_afbifpn,configs,setup.py,pyproject.toml,README.md,LICENSE} source
"$1" -m venv venv
venv/bin/python -m pip wheel --quiet --no-deps --wheel-dir dist ./source
venv/bin/python -m pip install --quiet "$(echo dist/*.whl)[test]"
rm -r source
cp -r "$root"/{tests,pyproject.toml} .
venv/bin/python -m pytest tests/light --numprocesses 2
