"""Train every row of an ablation table, and print the table. Run it again to resume.

Usage: python tools/ablate.py TABLE|all [--seeds N] [--ends-seeds N] [--full] [KEY VALUE ...]
"""

import argparse
import subprocess
import sys
from pathlib import Path

from c_afbifpn import cli

ROOT = Path(__file__).parents[1]
_RETINAGATE = ["FPN", "SE_FPN", "GFPN", "SE_GFPN"]
_R18 = "MODEL.RESNETS.DEPTH 18 MODEL.RESNETS.RES2_OUT_CHANNELS 64 MODEL.FPN.OUT_CHANNELS 64 "
_R18 += "MODEL.WEIGHTS hf://timm/resnet18.tv_in1k/model.safetensors "
_R18 += "SOLVER.BASE_LR 0.002 SOLVER.WARMUP_ITERS 100 "
_RETINANET_R18 = _R18 + "MODEL.RETINANET.NUM_CONVS 2 "
# Each table: its configs, baseline first and full model last; its data; its reduced size.
TABLES = {
    "ssdd": (
        [
            f"SSDD/faster_rcnn_R_50_{n}"
            for n in ("FPN", "BiFPN", "CFE_BiFPN", "AFBiFPN", "C_AFBiFPN_literal", "C_AFBiFPN")
        ],
        "",
        # Without res5, which doubles the time of a step and gains nothing on ssdd_val.
        _R18 + "MODEL.RESNETS.OUT_FEATURES res2,res3,res4 MODEL.FPN.IN_FEATURES res2,res3,res4 "
        "MODEL.BACKBONE.FREEZE_AT 1 MODEL.ANCHOR_GENERATOR.SIZES [[14],[32],[72],[160]] "
        "MODEL.RPN.IN_FEATURES p2,p3,p4,p5 MODEL.RPN.BATCH_SIZE_PER_IMAGE 128 "
        "MODEL.RPN.PRE_NMS_TOPK_TRAIN 150 MODEL.RPN.POST_NMS_TOPK_TRAIN 100 "
        "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE 48 MODEL.ROI_HEADS.POSITIVE_FRACTION 0.4 "
        "MODEL.ROI_BOX_HEAD.FC_DIM 192 INPUT.PATCH.SIZE 156 INPUT.PATCH.MOSAIC 0.75 "
        "DATASETS.TRAIN ssdd_fit DATASETS.TEST ssdd_val,ssdd_test SOLVER.IMS_PER_BATCH 12 "
        "SOLVER.OPTIMIZER Muon SOLVER.RESNET_LR_FACTOR 0.25 SOLVER.MAX_ITER 3600",
    ),
    "aquarium": (
        [
            f"Aquarium/retinanet_R_50_{n}"
            for n in (*_RETINAGATE[:3], "SE_SumFPN", "SE_GFPN_literal", "SE_GFPN")
        ],
        "",
        _RETINANET_R18 + "INPUT.PATCH.SIZE 256 INPUT.PATCH.SCALE 0.7,1.4 INPUT.PATCH.BACKGROUND 0 "
        "INPUT.MIN_SIZE_TEST 384 SOLVER.OPTIMIZER Muon SOLVER.RESNET_LR_FACTOR 0.1 "
        "DATASETS.TRAIN aquarium_train DATASETS.TEST aquarium_valid,aquarium_test "
        "SOLVER.IMS_PER_BATCH 16 SOLVER.MAX_ITER 3000",
    ),
    "voc100": (
        [f"PascalVOC/retinanet_R_50_{n}" for n in _RETINAGATE],
        "DATASETS.TRAIN voc2007_3class_100 DATASETS.TEST voc2007_3class_100_val",
        # Whole images, because VOC's objects would not fit on a patch.
        _RETINANET_R18 + "INPUT.MIN_SIZE_TRAIN 192,224,256,288 INPUT.MIN_SIZE_TEST 256 "
        "SOLVER.IMS_PER_BATCH 8 SOLVER.RESNET_LR_FACTOR 0.025 SOLVER.MAX_ITER 400",
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=[*TABLES, "all"])
    parser.add_argument("--seeds", type=int, default=1, help="for every row")
    parser.add_argument("--ends-seeds", type=int, default=0, help="for the first and the last row")
    parser.add_argument("--full", action="store_true", help="the configs' own size and schedule")
    parser.add_argument("--output", type=Path, default=Path("output/ablations"))
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="for every row alike")
    args = parser.parse_intermixed_args()
    for table in TABLES if args.table == "all" else [args.table]:
        ablate(table, args)


def ablate(table: str, args: argparse.Namespace) -> None:
    configs, data, reduced = TABLES[table]
    options = [*data.split(), *([] if args.full else reduced.split()), *args.opts]
    rows = {name: args.output / table / Path(name).name.split("_R_50_")[1] for name in configs}
    ends = [configs[0], configs[-1]]
    for name in (*ends, *configs[1:-1]):  # The ends come first, to learn the noise.
        for seed in range(1, max(args.seeds, args.ends_seeds * (name in ends)) + 1):
            folder = rows[name] / f"seed{seed}"
            # On a finished run, --resume checks that the recipe is the same, and scores it again.
            words = ["--config-file", f"{name}.yaml", "--resume", *options, "SEED", str(seed)]
            command = [sys.executable, ROOT / "train_net.py", *words, "OUTPUT_DIR", folder]
            if status := subprocess.call(command):
                sys.exit(status)
    cli.main(["compare", *map(str, rows.values()), "--figure", str(args.output / f"{table}.png")])


if __name__ == "__main__":
    main()
