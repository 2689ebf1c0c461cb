"""Weights for Detectron2's own `DetectionCheckpointer`, which cannot read `.safetensors`."""

import io
from pathlib import Path
from typing import IO, Any

import torch
from detectron2.utils.file_io import PathHandler, PathManager

from ..atomic import write_file
from ..cache import cache_folder
from ..inference.description import KEY
from ..inference.sources import ZOO_PREFIX, digest, fetch
from .reading import read_weights
from .shared import Weights


def write_stock(weights: Weights, path: str | Path, **extra: Any) -> None:
    """Write a `.pth` checkpoint. That of a model of ours keeps its config and class names."""
    content: dict[str, Any] = {"model": weights.state, **extra}
    if weights.naming != "exact":
        content["matching_heuristics"] = True
    if weights.settings is not None:
        content[KEY] = weights.header()
    buffer = (
        io.BytesIO()
    )  # Writing straight to a full disk, torch.save would not say why it failed.
    torch.save(content, buffer)
    write_file(path, buffer.getbuffer())


class _Handler(PathHandler):
    """Serves hf:// and c_afbifpn:// weights, converting them once."""

    def _get_supported_prefixes(self) -> list[str]:
        return ["hf://", ZOO_PREFIX]

    def _get_local_path(self, path: str, **kwargs: Any) -> str:
        original = fetch(path)
        if original.suffix != ".safetensors":
            return str(original)
        converted = cache_folder() / "converted" / f"{digest(original)}.pth"
        if not converted.is_file():
            write_stock(read_weights(original), converted)
        return str(converted)

    def _open(self, path: str, mode: str = "r", buffering: int = -1, **kwargs: Any) -> IO[Any]:
        return open(self._get_local_path(path), mode, buffering)


def register_handlers() -> None:
    PathManager.register_handler(_Handler(), allow_override=True)
    PathManager.set_logging(False)  # iopath's telemetry, which prints a traceback
