_BASE_: Base-ResNet.yaml
MODEL:
  META_ARCHITECTURE: RetinaNet
  BACKBONE:
    NAME: build_se_resnet_gfpn_backbone
  RESNETS:
    OUT_FEATURES: [res3, res4, res5]
  FPN:
    IN_FEATURES: [res3, res4, res5]
    NORM: BN
  RETINAGATE:
    SCALE: True
  RETINANET:
    NORM: BN  # with statistics for each level
    SMOOTH_L1_LOSS_BETA: 0.0
  ANCHOR_GENERATOR:
    SIZES: [[24, 30, 38], [48, 60, 76], [96, 121, 152], [192, 242, 305], [384, 484, 610]]
INPUT:
  TONE:
    PROBABILITY: 0.5
    GAIN: 1.4
    GAMMA: 1.3
SOLVER:
  BASE_LR: 0.0005
  RESNET_LR_FACTOR: 0.1
