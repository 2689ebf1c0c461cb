"""Write a model as ONNX, as a Detectron2 checkpoint, or as a shared model."""

import argparse
from contextlib import suppress
from pathlib import Path

from ..atomic import write_file
from ..errors import UserError
from ..inference.engines import locate_model
from ..inference.sources import fetch
from ..requirements import need_detectron2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", help="a shared model or a run's folder (default: the shipped one)")
    add(
        "--output",
        "-o",
        required=True,
        type=Path,
        help="a .onnx or .safetensors file, or a .pth file, which gets a .yaml config beside it",
    )
    add(
        "--data",
        nargs="+",
        metavar="NAME",
        help="validation sets or FOLDER:SPLIT, to try INT8 on (default: the model's own, if here)",
    )
    add("--float32", action="store_true", help="do not try INT8")


def run(args: argparse.Namespace) -> None:
    need_detectron2("`export`")
    from ..data import load_dataset
    from ..data.catalog import is_validation
    from ..engine.export import export_onnx
    from ..weights import read_weights, write_shared, write_stock

    output, source = args.output, locate_model(args.model)
    if output.suffix not in (".onnx", ".pth", ".safetensors"):
        raise UserError(f"The output {output} must end in .onnx or .pth or .safetensors.")
    if output.resolve() == fetch(source).resolve():
        raise UserError(f"The output would overwrite the model {output}.")
    # Any model file of ours holds its description. A checkpoint also holds a run's progress.
    content = output.read_bytes() if output.exists() else b""
    if content and (
        b"format_version" not in content
        or ((output.parent / "metrics.json").exists() and output.suffix != ".onnx")
    ):
        raise UserError(f"{output} exists, and `export` did not write it. Name another output.")
    weights = read_weights(source)
    cfg, config = weights.config(), output.with_suffix(".yaml")
    if output.suffix == ".onnx":
        datasets = []
        for name in [] if args.float32 else args.data or filter(is_validation, cfg.DATASETS.TEST):
            with suppress(*[] if args.data else [UserError]):
                dataset = load_dataset(name).only(cfg.DATASETS.CLASSES)
                datasets.append(dataset.with_classes(weights.classes or [], source))
        print(f"Wrote {output} in {export_onnx(weights, output, datasets)}.")
        return
    (write_stock if output.suffix == ".pth" else write_shared)(weights, output)
    print(f"Wrote {output}")
    if output.suffix == ".pth" and not config.exists():
        cfg.MODEL.WEIGHTS = str(output)
        write_file(config, cfg.dump())
        print(f"Wrote {config}")
