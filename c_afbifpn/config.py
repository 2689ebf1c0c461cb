"""The config keys that this project adds to Detectron2's. "Open" marks what a paper leaves open."""

from .requirements import need_detectron2

need_detectron2()

import torch
from detectron2.config import CfgNode


def add_c_afbifpn_config(cfg: CfgNode) -> None:
    """Add the keys, and fall back to the CPU where there is no GPU."""
    if not torch.cuda.is_available():
        cfg.MODEL.DEVICE = "cpu"

    # One of timm's models, such as "efficientnet_b0", under either neck in the ResNet's place. Its
    # maps take the ResNet's names, res2 to res5. MODEL.WEIGHTS names its pretrained weights.
    cfg.MODEL.TIMM = ""

    # Both necks take their inputs and width from MODEL.FPN.IN_FEATURES and OUT_CHANNELS.
    neck = cfg.MODEL.AFBIFPN = CfgNode()
    neck.NORM = "BN"  # Open. Any of Detectron2's norms, or "" for none
    neck.NUM_REPEATS = 1  # Open. Passes of Eq. 11-16
    neck.NODE_CONV = True  # Open. BiFPN's separable convolution after each weighted sum
    neck.ZOOM = 1  # Not in the paper. 2 enlarges the input, and halves every level's stride
    neck.CFE = CfgNode()
    neck.CFE.ENABLED = True  # Eq. 1-4. Off: a 1x1 lateral
    neck.CFE.BRANCH_CHANNELS = ()  # Open. Widths of B1, B2 and B3. Empty: about a third each
    neck.CFE.DILATIONS = (3, 5)  # Open. Of the last convolutions of B1 and B2
    neck.CFE.ZERO_START = False  # The branches start at 0, and the block as its shortcut.
    neck.ATTENTION = CfgNode()
    neck.ATTENTION.ENABLED = True  # BA(.) of Eq. 13-16
    neck.ATTENTION.REGION_SIZE = 4  # Open. The side of a region, in cells
    neck.ATTENTION.NUM_REGIONS = 0  # Open. S. Above 0, it replaces REGION_SIZE
    neck.ATTENTION.TOPK = 4  # Open. k of Eq. 6
    neck.ATTENTION.HEAD_CHANNELS = 32  # Open. d_k of Eq. 9
    neck.ATTENTION.LCE_KERNEL = 5  # Open. The depthwise kernel of LCE(V) in Eq. 10
    # These three are not in the paper.
    neck.ATTENTION.PRE_NORM = False  # A layer norm before Q, K and V
    neck.ATTENTION.RESIDUAL = False  # F + scale * BA(F), with a learnt scale that starts at 0
    neck.ATTENTION.OWN_REGION = False  # One of a region's k routes is always to itself

    gate = cfg.MODEL.RETINAGATE = CfgNode()
    gate.SE = True  # One SE block after each ResNet stage
    gate.SE_REDUCTION = 16  # Open. r of the SE blocks
    gate.FUSION = True  # Sum the pyramid into one map
    gate.GATE = True  # Off: the same sum with no gate, the ablation's control
    gate.GATE_REDUCTION = 16  # Open. r of the gate
    # Not in the paper. Where the fused map is added to each level, its share is learnt from 0.
    gate.SCALE = False

    # ShipDetector also reads MODEL.ROI_HEADS' NUM_CLASSES, SCORE_THRESH_TEST and NMS_THRESH_TEST,
    # and its BATCH_SIZE_PER_IMAGE, as the mean number of crops that train the second stage.
    ship = cfg.MODEL.SHIP = CfgNode()
    ship.CHANNELS = (32, 64, 96, 128)  # Of the backbone, at strides 4, 8, 16 and 32
    ship.CROP_CHANNELS = (48, 96, 128)  # Of the second stage, at strides 4, 8 and 16
    ship.CROP_SIZE = 64  # The side that a candidate and its surroundings are resized to
    ship.CANDIDATE_SCORE = 0.05  # The first stage's lowest score that gets a closer look
    ship.TWO_VIEWS = False  # At inference, the second stage also sees each crop transposed
    ship.HULLS = True  # Report lengths and axes. Training clears it if no label has an outline

    # "sar": one grey band, detected in tiles. "photo": colour, resized whole.
    cfg.INPUT.MODALITY = "photo"
    # The rule that makes 8-bit pixels: "background-1", or for radar "speckle-1".
    cfg.INPUT.SCALING = "background-1"
    # The finest and the coarsest pixels that the model knows. `detect` resamples other scenes into
    # that range, and training widens it to its own images. Empty: scenes keep their pixels.
    cfg.INPUT.PIXEL_METRES = ()
    # Of images that are not 8-bit: "amplitude", "power", "db", or "auto".
    cfg.INPUT.UNITS = "auto"
    # Overhead images have no up: train on all eight flips and transposes.
    cfg.INPUT.DIHEDRAL = False
    # The share of the iterations that have flips. The rest learn what flips average away, such as
    # labels that all sit half a pixel to one side.
    cfg.INPUT.FLIP_UNTIL = 1.0
    patch = cfg.INPUT.PATCH = CfgNode()
    patch.SIZE = 0  # Above 0, train on square patches of this side and not on whole images
    patch.SCALE = (0.5, 1.5)  # Zoom, relative to the size at test time; 1 is the likeliest
    # Share of crops with no zoom. A zoom smooths speckle and scales the labels' margins, so a model
    # that saw only zoomed crops draws its boxes too small.
    patch.UNZOOMED = 0.0
    patch.MOSAIC = 0.5  # Share of patches put together from four images
    patch.BACKGROUND = 0.2  # Share of crops that aim at clutter and not at an object
    patch.HARD = 0.0  # Share of the other crops that take their object from a cluttered image
    patch.ROTATE = 0.0  # Share of crops turned by any angle, where all objects have outlines
    patch.COARSE = 0.0  # Share of crops that lose detail, as an enlarged coarse scene has
    patch.PASTE = 0.0  # With speckle-1: share of patches with ships pasted on their sea
    patch.SIDELOBES = 0.0  # With speckle-1: share of patches in which a ship throws a bright cross
    tone = cfg.INPUT.TONE = CfgNode()
    tone.PROBABILITY = 0.0  # Share of crops whose tones change
    tone.GAIN = 2.0  # Largest factor on the brightness, up or down
    tone.GAMMA = 1.5  # Largest factor on the exponent, up or down
    tone.SPECKLE = 0.3  # SAR only: largest standard deviation of added speckle, as a log
    cfg.DATASETS.CLASSES = ()  # The classes to learn and score. Others are background. Empty: all
    cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS = False  # Images with no objects train as background

    cfg.SOLVER.OPTIMIZER = "SGD"  # Or "AdamW", or "Muon", which learns faster from random weights
    # On the ResNet's learning rate, but not on its SE blocks'. A rate that suits the new layers
    # wipes out pretrained features. Emptying MODEL.WEIGHTS resets an inherited factor to 1.
    cfg.SOLVER.RESNET_LR_FACTOR = 1.0
    # "mixed", "float32", or "auto": mixed on a GPU and on a CPU with bfloat16 instructions.
    cfg.SOLVER.PRECISION = "auto"
    cfg.SOLVER.EMA_DECAY = 0.0  # Above 0, score and share a moving average of the weights
    cfg.SOLVER.MAX_GRAD_NORM = 0.0  # Above 0, clip the norm of all gradients together
    cfg.SOLVER.KEEP_CHECKPOINTS = 2  # The newest ones. 0 keeps all
    # Batch norm keeps the starting model's statistics. A few images would soon replace them.
    cfg.SOLVER.FREEZE_NORMS = False
    # End with the weights that scored best on validation data: the starting ones, those of every
    # TEST.EVAL_PERIOD, or the last.
    cfg.TEST.KEEP_BEST = False
