_BASE_: ../Base-RCNN.yaml
MODEL:
  AFBIFPN:
    ATTENTION:
      PRE_NORM: True
      RESIDUAL: True
      OWN_REGION: True
  # The median ship is 24 x 28 px, and one in twenty is under 10 px.
  ANCHOR_GENERATOR:
    SIZES: [[16], [32], [64], [128], [256]]
    ASPECT_RATIOS: [[0.4, 1.0, 2.5]]
  ROI_HEADS:
    NUM_CLASSES: 1
    SCORE_THRESH_TEST: 0.01
  ROI_BOX_HEAD:
    BBOX_REG_LOSS_TYPE: giou
    BBOX_REG_LOSS_WEIGHT: 5.0
DATASETS:
  TRAIN: [ssdd_train]
  TEST: [ssdd_test]
INPUT:
  MODALITY: sar
  # Images keep their own size. DefaultTrainer and DefaultPredictor read 0 the same way.
  MIN_SIZE_TRAIN: [0]
  MIN_SIZE_TEST: 0
  DIHEDRAL: True
  FLIP_UNTIL: 0.7
  PATCH:
    SIZE: 240  # No multiple of 32, so that the model meets the padding that images get.
    SCALE: [0.6, 1.5]
    UNZOOMED: 0.6
    HARD: 0.25
    ROTATE: 0.2
  TONE:
    PROBABILITY: 0.35
    GAIN: 1.6
    GAMMA: 1.3
    SPECKLE: 0.2
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.001
  RESNET_LR_FACTOR: 0.1
  MAX_ITER: 12000
