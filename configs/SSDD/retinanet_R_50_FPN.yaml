_BASE_: Base-SSDD.yaml
MODEL:
  META_ARCHITECTURE: RetinaNet
  BACKBONE:
    NAME: build_retinanet_resnet_fpn_backbone
  FPN:
    IN_FEATURES: [res3, res4, res5]
  ANCHOR_GENERATOR:
    SIZES: [[14, 18, 22], [28, 35, 44], [56, 71, 89], [112, 141, 178], [224, 282, 356]]
  RETINANET:
    NUM_CLASSES: 1
    SCORE_THRESH_TEST: 0.01
    BBOX_REG_LOSS_TYPE: giou
SOLVER:
  BASE_LR: 0.0001
  RESNET_LR_FACTOR: 1.0
