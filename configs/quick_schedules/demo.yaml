# A small C-AFBiFPN that learns generated chips from random weights in about a minute.
_BASE_: ../SSDD/ship_lite_unzoomed.yaml
MODEL:
  WEIGHTS: ""
  BACKBONE:
    FREEZE_AT: 0
  RESNETS:
    NORM: BN
  FPN:
    OUT_CHANNELS: 32
  ROI_HEADS:
    NAME: RowROIHeads
    BATCH_SIZE_PER_IMAGE: 32
  ROI_BOX_HEAD:
    FC_DIM: 128
DATASETS:
  TRAIN: ["output/demo/chips:train"]
  TEST: ["output/demo/chips:val"]
INPUT:
  PATCH:
    SIZE: 0
  TONE:
    PROBABILITY: 0.0
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 4
  RESNET_LR_FACTOR: 1.0
  BASE_LR: 0.002
  WARMUP_ITERS: 20
  MAX_ITER: 600
SEED: 0
