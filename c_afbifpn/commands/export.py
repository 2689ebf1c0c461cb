"""Write a model as ONNX, as a Detectron2 checkpoint, or as a shared model."""

import argparse
from pathlib import Path

from ..atomic import write_file
from ..errors import UserError
from ..inference.detector import locate_model
from ..inference.export import export_onnx
from ..weights import read_weights, write_shared, write_stock
from ..weights.sources import fetch

_WRITERS = {".onnx": export_onnx, ".pth": write_stock, ".safetensors": write_shared}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", help="a shared model or a run's folder (default: the shipped one)"
    )
    parser.add_argument(
        "--output",
        "-o",
        required=True,
        type=Path,
        help="a .onnx or .safetensors file, or a .pth file, which gets a .yaml config beside it",
    )


def run(args: argparse.Namespace) -> None:
    output, source = args.output, locate_model(args.model)
    if output.suffix not in _WRITERS:
        raise UserError(f"The output {output} must end in {' or '.join(_WRITERS)}.")
    if output.resolve() == fetch(source).resolve():
        raise UserError(f"The output would overwrite the model {output}.")
    weights = read_weights(source)
    cfg, config = weights.config(), output.with_suffix(".yaml")
    _WRITERS[output.suffix](weights, output)
    print(f"Wrote {output}")
    if output.suffix == ".pth" and not config.exists():
        cfg.MODEL.WEIGHTS = str(output)
        write_file(config, cfg.dump())
        print(f"Wrote {config}")
