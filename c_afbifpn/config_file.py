"""Merges configs into Detectron2's, and names the key behind each mistake."""

import ast
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode, get_cfg

from .config import add_c_afbifpn_config
from .config_text import Settings, flatten, read_layers
from .errors import UserError, suggest

# The keys that Detectron2's main branch has and 0.6 lacks, with main's defaults.
_MAIN_BRANCH = {
    "FLOAT32_PRECISION": "",
    "DATALOADER.REPEAT_SQRT": True,
    "SOLVER.BASE_LR_END": 0.0,
    "SOLVER.NUM_DECAYS": 3,
    "SOLVER.RESCALE_INTERVAL": False,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES": 50,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
}
_CHANGES_PREDICTIONS = "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE"

logger = logging.getLogger(__name__)


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_c_afbifpn_config(cfg)
    return cfg


def merge_layers(layers: Sequence[tuple[str, Settings]]) -> CfgNode:
    cfg = default_config()
    defaults = dict(flatten(cfg))
    for source, settings in layers:
        for key, value in settings.items():
            if key not in defaults and key in _MAIN_BRANCH:
                _pass_over(key, value, source)
                continue
            if key not in defaults:
                raise UserError(f"Unknown config key {key} in {source}.{suggest(key, defaults)}")
            *parents, leaf = key.split(".")
            node = cfg
            for parent in parents:
                node = node[parent]
            node[leaf] = _convert(value, defaults[key], f"{key} in {source}")
    return cfg


def _pass_over(key: str, value: Any, source: str) -> None:
    if _convert(value, _MAIN_BRANCH[key], f"{key} in {source}") == _MAIN_BRANCH[key]:
        return
    if key == _CHANGES_PREDICTIONS:
        raise UserError(f"{source} sets {key}, which needs Detectron2's main branch. Install it.")
    logger.warning(
        f"{key} in {source} has no effect: only Detectron2's main branch trains with it."
    )


def load_config(name: str | Path, overrides: Sequence[Any] = ()) -> CfgNode:
    return merge_layers(read_layers(name, overrides))


def _convert(value: Any, default: Any, where: str) -> Any:
    """`value` in the type of `default`. Text is read as a Python literal, as yacs does."""
    if isinstance(default, str) and type(value) in (str, int, float):
        return str(value)
    if isinstance(value, str):
        text = value.strip()
        try:
            value = ast.literal_eval(text.title() if text.lower() in ("true", "false") else text)
        except (ValueError, SyntaxError, MemoryError, RecursionError):
            # A shell strips the quotes from ("a","b").
            if isinstance(default, tuple | list):
                inner = text[1:-1] if text[:1] + text[-1:] in ("()", "[]") else text
                value = [part.strip(" '\"") for part in inner.split(",") if part.strip()]
    if isinstance(default, tuple | list) and value is not None:
        items = value if isinstance(value, tuple | list) else [value]
        textual = {isinstance(item, str) for item in (*default, *items)}
        if len(textual) < 2:
            return type(default)(items)
    elif isinstance(default, float) and type(value) is int:
        return float(value)
    elif type(default) is int and isinstance(value, float) and value.is_integer():
        return int(value)
    elif default is None or type(value) is type(default):
        return value
    raise UserError(f"{where} is {value!r}, but it takes a value like {default!r}.")
