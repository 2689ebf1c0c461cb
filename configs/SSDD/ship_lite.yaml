# The shipped model: a small C-AFBiFPN, trained for other sensors, scales and mostly empty scenes.
_BASE_: Base-SSDD.yaml
MODEL:
  WEIGHTS: hf://timm/resnet18.tv_in1k/model.safetensors
  BACKBONE:
    FREEZE_AT: 1
  # res5 holds three quarters of a ResNet-18's weights. The neck makes P5 from P4 instead.
  RESNETS:
    DEPTH: 18
    OUT_FEATURES: [res2, res3, res4]
  FPN:
    IN_FEATURES: [res2, res3, res4]
    OUT_CHANNELS: 64
  ANCHOR_GENERATOR:
    SIZES: [[14], [32], [72], [160]]
  RPN:
    IN_FEATURES: [p2, p3, p4, p5]
    BATCH_SIZE_PER_IMAGE: 128
    PRE_NMS_TOPK_TRAIN: 150
    POST_NMS_TOPK_TRAIN: 100
  ROI_HEADS:
    NAME: RowCascadeROIHeads
    BATCH_SIZE_PER_IMAGE: 48
    POSITIVE_FRACTION: 0.4
  ROI_BOX_HEAD:
    CLS_AGNOSTIC_BBOX_REG: True
    FC_DIM: 256
    BBOX_REG_LOSS_WEIGHT: 3.0
INPUT:
  PATCH:
    SIZE: 276  # No multiple of 32, so that the model meets the padding that images get.
    SCALE: [0.5, 1.6]
  TONE:
    GAIN: 2.5
    GAMMA: 1.6
    SPECKLE: 0.35
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.0004
  RESNET_LR_FACTOR: 1.0
  WARMUP_ITERS: 200
  MAX_ITER: 20000
