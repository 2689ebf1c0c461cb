name: c_afbifpn
channels:
  - conda-forge
  - nodefaults
# Only Detectron2 and what it is built against. `make env` adds the rest from pyproject.toml.
dependencies:
  # No CPU pin: a machine with an NVIDIA driver gets the CUDA builds.
  - python>=3.13
  - detectron2>=0.6
  - pytorch>=2.9
  - libblas * *mkl
  - setuptools>=77,<82  # Detectron2's model zoo imports pkg_resources, which 82 drops
  - sqlite>=3.45  # rasterio fails to import with older ones
  - pip
