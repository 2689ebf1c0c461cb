"""Finds and reads Detectron2's YAML configs as plain values, without running code."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from .errors import UserError, suggest

PACKAGE = Path(__file__).parent
# A wheel holds the configs inside the package, and a checkout beside it.
CONFIGS = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"
MAX_BYTES = 1 << 20
MAX_VALUES = 100_000

Settings = dict[str, Any]  # dotted key -> value


class _Loader(yaml.SafeLoader):
    """Also reads the two Python tags that Detectron2's own configs use."""


def _items(loader: _Loader, node: yaml.SequenceNode) -> list[Any]:
    return loader.construct_sequence(node, deep=True)


def _stock_anchors(loader: _Loader, node: yaml.SequenceNode) -> list[list[float]]:
    """The one expression in `Base-RetinaNet.yaml`, for any list of sizes."""
    expression = "".join(str(_items(loader, node)[0]).split())
    start = "[[x,x*2**(1.0/3),x*2**(2.0/3)]forxin"
    if not expression.startswith(start):
        raise yaml.YAMLError("configs cannot run code: write out the value of the `eval`")
    sizes = yaml.safe_load(expression.removeprefix(start)[:-1])
    return [[float(x) * 2 ** (octave / 3) for octave in range(3)] for x in sizes]


_Loader.add_constructor("tag:yaml.org,2002:python/object/apply:eval", _stock_anchors)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _items)


def find_config(name: str | Path) -> Path:
    """A path, or the name of one of the project's configs, such as "SSDD/ship_lite.yaml"."""
    for path in (Path(name), CONFIGS / name):
        if path.is_file():
            return path
    known = [path.relative_to(CONFIGS).as_posix() for path in CONFIGS.rglob("*.yaml")]
    raise UserError(f"There is no config file '{name}'.{suggest(str(name), known)}")


def zoo_config(name: str) -> Path:
    """The same, but the project's configs come first."""
    return CONFIGS / name if (CONFIGS / name).is_file() else find_config(name)


def parse_settings(text: str | bytes, source: str) -> Settings:
    try:
        tree = yaml.load(text, _Loader)
        if not isinstance(tree, dict):
            raise yaml.YAMLError("it holds no keys")
        size, pending = 0, [tree]
        while pending:  # Aliases let a few lines stand for billions of values.
            if (size := size + 1) > MAX_VALUES:
                raise yaml.YAMLError(f"it holds more than {MAX_VALUES:,} values")
            item = pending.pop()
            if isinstance(item, dict | list):
                pending.extend(item.values() if isinstance(item, dict) else item)
        return dict(flatten(tree))
    except (yaml.YAMLError, ValueError, TypeError, IndexError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise UserError(f"{source} is not a plain YAML config: {reason}.") from None


def flatten(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def read_layers(
    name: str | Path, overrides: Sequence[Any] = (), _seen: tuple[Path, ...] = ()
) -> list[tuple[str, Settings]]:
    """(source, settings) of the deepest `_BASE_`, then of each file above it, then `overrides`."""
    path = find_config(name).resolve()
    if path in _seen:
        raise UserError(f"{path} is its own _BASE_.")
    if path.suffix == ".py" or path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is not a config: give a YAML file of at most 1 MB.")
    settings = parse_settings(path.read_bytes(), str(name))
    layers = []
    if base := settings.pop("_BASE_", None):
        base = Path(str(base).replace("\\", "/")).expanduser()
        beside = path.parent / base
        layers = read_layers(beside if beside.is_file() else base, (), (*_seen, path))
    if len(overrides) % 2:
        raise UserError(f"Options come in pairs, KEY VALUE, unlike: {' '.join(overrides)}")
    typed = dict(zip(overrides[::2], overrides[1::2], strict=True))
    return [*layers, (str(name), settings), *([("the command line", typed)] if typed else [])]
