# ship_lite on images of their own size: a quarter of the work for each pixel, and looser boxes.
_BASE_: Base-SSDD.yaml
MODEL:
  WEIGHTS: hf://timm/resnet18.tv_in1k/model.safetensors
  AFBIFPN:
    ATTENTION:
      PRE_NORM: False
      RESIDUAL: False
      OWN_REGION: False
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
  ROI_BOX_CASCADE_HEAD:
    IOUS: [0.5, 0.65, 0.8]
INPUT:
  PATCH:
    SIZE: 212
SOLVER:
  OPTIMIZER: Muon
  IMS_PER_BATCH: 8
  BASE_LR: 0.001
  RESNET_LR_FACTOR: 0.4
  WARMUP_ITERS: 100
  MAX_ITER: 20000
