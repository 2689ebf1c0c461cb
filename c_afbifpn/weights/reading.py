"""Reads `.safetensors`, `.pth` and `.pkl` weights, and admits only tensors and plain values."""

import argparse
import codecs
import collections
import pickle
import re
import warnings
from pathlib import Path
from typing import Any, cast

import numpy as np
import safetensors
import torch
from torch import Tensor

from ..errors import UserError
from ..inference.description import KEY, parse_header
from ..inference.sources import fetch
from ..urls import public
from .shared import Weights

_TORCHVISION = {
    "INPUT.FORMAT": "RGB",
    "MODEL.PIXEL_MEAN": [123.675, 116.28, 103.53],
    "MODEL.PIXEL_STD": [58.395, 57.12, 57.375],
    "MODEL.RESNETS.STRIDE_IN_1X1": False,
}
_MSRA = {
    "INPUT.FORMAT": "BGR",
    "MODEL.PIXEL_MEAN": [103.53, 116.28, 123.675],
    "MODEL.PIXEL_STD": [1.0, 1.0, 1.0],
    "MODEL.RESNETS.STRIDE_IN_1X1": True,
}
_RESNET_RENAMES = [
    (r"^(conv1|bn1)\.", r"stem.\1."),
    (r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}"),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
]
# What training scripts keep beside their weights. NumPy 1 and 2 name its functions differently.
_PLAIN: list[Any] = [
    argparse.Namespace,
    np.ndarray,
    np.dtype,
    *{type(np.dtype(code)) for code in "?U" + np.typecodes["AllInteger"] + np.typecodes["Float"]},
    *(
        (function, f"numpy.{core}.multiarray.{function.__name__}")
        for function in (
            cast(Any, example.__reduce__()[0]) for example in (np.float64(), np.ones(1))
        )
        for core in ("core", "_core")
    ),
]


def _number_type(*arguments: Any) -> np.dtype:
    dtype = np.dtype(*arguments)
    if dtype.kind not in "biuf":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}")
    return dtype


def _from_buffer(data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    flat = np.frombuffer(data, dtype)
    return flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)


class _ArrayUnpickler(pickle.Unpickler):
    """Builds arrays of numbers and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("collections", "OrderedDict"): collections.OrderedDict,
            ("_codecs", "encode"): lambda text, _: codecs.latin_1_encode(text)[0],
            ("numpy", "dtype"): _number_type,
            ("numpy", "ndarray"): None,
            ("numpy", "_reconstruct"): lambda *_: np.empty(0),
            ("numpy", "scalar"): lambda dtype, data: np.frombuffer(
                data.encode("latin1") if isinstance(data, str) else data, dtype
            )[0],
            ("numpy", "_frombuffer"): _from_buffer,
        }
        key = (module.partition(".")[0], name)
        if key not in allowed:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return allowed[key]


def read_content(path: Path) -> dict[str, Any]:
    """What the file holds, in the form of a Detectron2 checkpoint."""
    try:
        if path.suffix == ".safetensors":
            with safetensors.safe_open(path, "pt") as file:
                names = file.keys()
                state = {name: file.get_tensor(name) for name in names}
                return {"model": state, KEY: (file.metadata() or {}).get(KEY)}
        if path.suffix == ".pkl":
            with path.open("rb") as stream:
                content = _ArrayUnpickler(stream, encoding="latin1").load()
            if "model" not in content:
                return {"model": content.get("blobs", content), "__author__": "Caffe2"}
            return content
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(_PLAIN):
            content = torch.load(path, map_location="cpu", weights_only=True)
        return content if "model" in content else {"model": content.get("state_dict", content)}
    except Exception as error:  # A damaged file can fail in any way.
        code = re.search(r"(?:GLOBAL|would run) (\S+)", str(error))
        reason = f"would run code ({code[1]})" if code else "is damaged, or is not a weights file"
        raise UserError(
            f"{path} {reason}. Give a whole .safetensors, .pth or .pkl file of plain tensors."
        ) from None


def read_weights(source: str | Path) -> Weights:
    source = str(source)
    content = read_content(fetch(source))
    try:
        return _interpret(content, public(source))
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{public(source)} is not a valid weights file ({error!r}).") from None


def _interpret(content: dict[str, Any], source: str) -> Weights:
    state = {
        key.removeprefix("module."): value if isinstance(value, Tensor) else torch.tensor(value)
        for key, value in content["model"].items()
        if isinstance(value, Tensor | np.ndarray) and not key.endswith("_momentum")
    }
    if content.get(KEY):
        return Weights(state, **parse_header(content[KEY], source))
    if first := next((key for key in state if key.endswith("layer1.0.conv1.weight")), None):
        resnet = _rename_resnet(state, first.removesuffix("layer1.0.conv1.weight"))
        return Weights(resnet, source=source, expects=_TORCHVISION, naming="suffix")
    author = content.get("__author__")
    origins = {"torchvision": _TORCHVISION, "Caffe2": _MSRA, "Detectron2 Model Zoo": _MSRA}
    naming = "suffix" if content.get("matching_heuristics") else "exact"
    expects = origins.get(str(author), {})
    return Weights(
        state, source=source, expects=expects, naming="caffe2" if author == "Caffe2" else naming
    )


def resnet_name(name: str) -> str:
    """torchvision's and timm's name for a ResNet's tensor -> Detectron2's."""
    for pattern, replacement in _RESNET_RENAMES:
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    return name


def _rename_resnet(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    parts = tuple(prefix + part for part in ("conv1.", "bn1.", "layer"))
    return {
        resnet_name(key.removeprefix(prefix)): tensor
        for key, tensor in state.items()
        if key.startswith(parts) and not key.endswith("num_batches_tracked")
    }
