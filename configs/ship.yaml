# The default model: ships in real radar scenes, with their lengths and headings.
VERSION: 2
MODEL:
  META_ARCHITECTURE: ShipDetector
  BACKBONE:
    NAME: build_ship_backbone
  SHIP:
    TWO_VIEWS: True
  ROI_HEADS:
    NUM_CLASSES: 1
    BATCH_SIZE_PER_IMAGE: 10
    SCORE_THRESH_TEST: 0.01
    NMS_THRESH_TEST: 0.5
DATASETS:
  TRAIN: [ssdd_train, hrsid_train, opensarship_train]
  TEST: [hrsid_val, opensarship_val]
INPUT:
  FORMAT: RGB
  MODALITY: sar
  SCALING: speckle-1
  PIXEL_METRES: [2.0, 15.0]
  MIN_SIZE_TRAIN: [0]
  MIN_SIZE_TEST: 0
  DIHEDRAL: True
  PATCH:
    SIZE: 256
    SCALE: [0.35, 1.7]
    UNZOOMED: 0.4
    MOSAIC: 0.45
    BACKGROUND: 0.25
    HARD: 0.4
    ROTATE: 0.3
    COARSE: 0.08
    PASTE: 0.3
    SIDELOBES: 0.12
  TONE:
    PROBABILITY: 0.7
    GAIN: 2.0
    GAMMA: 1.6
    SPECKLE: 0.4
SOLVER:
  OPTIMIZER: Muon
  IMS_PER_BATCH: 12
  BASE_LR: 0.0035
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 100
  MAX_ITER: 8000
  MAX_GRAD_NORM: 20.0
  EMA_DECAY: 0.999
  CHECKPOINT_PERIOD: 2000
