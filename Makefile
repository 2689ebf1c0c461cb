ENV := .conda
BIN := $(ENV)/bin
PYTHON := $(BIN)/python
PEERS := ultralytics==8.4.190 ultralytics-thop psutil
LIGHT_PYTHON := python3.15
# Packages in the user's home must not shadow the environment's.
export PYTHONNOUSERSITE := 1

.PHONY: env demo test test-light lint bench bench-networks bench-scenes bench-matching

env: $(ENV)/.installed

$(ENV)/.created: environment.yml
	python3 tools/create_env.py $(ENV)
	touch $@

$(ENV)/.installed: $(ENV)/.created pyproject.toml setup.py
	$(PYTHON) -m pip install --quiet --no-build-isolation --editable ".[train,test,lint]"
	touch $@

demo: env
	$(PYTHON) tools/demo.py

test: env
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# Builds the wheel, and tests it outside the checkout, with no PyTorch.
test-light:
	tools/test_light.sh $(LIGHT_PYTHON)

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: bench-networks bench-scenes bench-matching

bench-networks: env
	$(PYTHON) -m benchmarks.networks
	$(PYTHON) -m benchmarks.training

# Needs SSDD, HRSID and OpenSARShip.
bench-scenes: .peers/.installed
	.peers/bin/python -m benchmarks.scene_speed
	$(PYTHON) -m benchmarks.ship_accuracy

# Needs OpenSARShip, the AIS samples and Chromium.
bench-matching: env
	$(PYTHON) -m benchmarks.matching
	$(PYTHON) -m benchmarks.matching_speed

# Without their dependencies, which would replace the environment's OpenCV.
.peers/.installed: $(ENV)/.installed
	$(PYTHON) -m venv --clear --system-site-packages .peers
	.peers/bin/python -m pip install --quiet --no-deps $(PEERS)
	touch $@
