name: c_afbifpn
channels:
  - conda-forge
  - nodefaults
dependencies:
  # No CPU pin: a machine with an NVIDIA driver gets the CUDA builds.
  - python=3.12
  - detectron2=0.6
  - pytorch=2.10
  - libblas * *mkl
  - py-opencv * headless*
  - setuptools>=77,<82  # Detectron2's model zoo imports pkg_resources, which 82 drops
  - sqlite>=3.45  # rasterio fails to import with older ones
  - rasterio=1.5
  - shapely=2
  - pyogrio
  - safetensors
  - huggingface_hub=1
  - filelock
  - tensorboard
  - tqdm
  - onnx=1
  # Tests and checks
  - pip
  - pytest=9
  - hypothesis=6
  - onnxruntime=1
  - ruff=0.16
  - mypy=1.20
  - types-pyyaml
