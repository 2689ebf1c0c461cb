ENV := .conda
BIN := $(ENV)/bin
PYTHON := $(BIN)/python
PEERS := sahi==0.12.8 ultralytics==8.4.190 ultralytics-thop click fire psutil
# Packages in the user's home must not shadow the environment's.
export PYTHONNOUSERSITE := 1

.PHONY: env demo test lint bench bench-networks bench-scenes

env: $(ENV)/.installed

$(ENV)/.created: environment.yml
	python3 tools/create_env.py $(ENV)
	touch $@

$(ENV)/.installed: $(ENV)/.created pyproject.toml setup.py
	$(PYTHON) -m pip install --quiet --no-build-isolation --editable .
	touch $@

demo: env
	$(PYTHON) tools/demo.py

test: env
	$(PYTHON) -m pytest

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: bench-networks bench-scenes

bench-networks: env
	$(PYTHON) -m benchmarks.networks
	$(PYTHON) -m benchmarks.training

# Needs SSDD. RASTERS may name real scenes with no ships, for false alarms and control points.
bench-scenes: .peers/.installed
	$(PYTHON) -m benchmarks.scene_speed
	.peers/bin/python -m benchmarks.peers
	$(PYTHON) -m benchmarks.scene_accuracy --rasters $(RASTERS)

# Without their dependencies, which would replace the environment's OpenCV.
.peers/.installed: $(ENV)/.installed
	$(PYTHON) -m venv --clear --system-site-packages .peers
	.peers/bin/python -m pip install --quiet --no-deps $(PEERS)
	touch $@
