"""Packages `configs/` inside the wheel. Everything else is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["c_afbifpn*"]), "c_afbifpn.configs"],
    package_dir={"c_afbifpn": "c_afbifpn", "c_afbifpn.configs": "configs"},
    package_data={
        "c_afbifpn": [
            "py.typed",
            "data/*.txt",
            "outputs/page/*",
            "trained/*.safetensors",
            "trained/*.onnx",
        ],
        "c_afbifpn.configs": ["**/*.yaml"],
    },
    include_package_data=False,
)
