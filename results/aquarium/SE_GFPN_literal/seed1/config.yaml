# python train_net.py --config-file results/aquarium/SE_GFPN_literal/seed1/config.yaml OUTPUT_DIR FOLDER
DATALOADER: {FILTER_EMPTY_ANNOTATIONS: false, NUM_WORKERS: 1}
DATASETS:
  CLASSES: []
  TEST: [aquarium_valid, aquarium_test]
  TRAIN: [aquarium_train]
INPUT:
  DIHEDRAL: false
  FLIP_UNTIL: 1.0
  FORMAT: RGB
  MAX_SIZE_TEST: 1024
  MAX_SIZE_TRAIN: 1200
  MIN_SIZE_TEST: 384
  MIN_SIZE_TRAIN: [512, 576, 640, 704, 768, 832, 896]
  MODALITY: photo
  PATCH:
    BACKGROUND: 0.0
    COARSE: 0.0
    HARD: 0.0
    MOSAIC: 0.5
    PASTE: 0.0
    ROTATE: 0.0
    SCALE: [0.7, 1.4]
    SIDELOBES: 0.0
    SIZE: 256
    UNZOOMED: 0.0
  PIXEL_METRES: []
  SCALING: background-1
  TONE: {GAIN: 1.4, GAMMA: 1.3, PROBABILITY: 0.5, SPECKLE: 0.3}
  UNITS: auto
MODEL:
  AFBIFPN:
    ATTENTION: {ENABLED: true, HEAD_CHANNELS: 32, LCE_KERNEL: 5, NUM_REGIONS: 0, OWN_REGION: false,
      PRE_NORM: false, REGION_SIZE: 4, RESIDUAL: false, TOPK: 4}
    CFE:
      BRANCH_CHANNELS: []
      DILATIONS: [3, 5]
      ENABLED: true
      ZERO_START: false
    NODE_CONV: true
    NORM: BN
    NUM_REPEATS: 1
    ZOOM: 1
  ANCHOR_GENERATOR:
    SIZES:
    - [24, 30, 38]
    - [48, 60, 76]
    - [96, 121, 152]
    - [192, 242, 305]
    - [384, 484, 610]
    - [24, 30, 38]
  BACKBONE: {NAME: build_se_resnet_gfpn_backbone}
  FPN:
    IN_FEATURES: [res3, res4, res5]
    NORM: BN
    OUT_CHANNELS: 64
  META_ARCHITECTURE: RetinaNet
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  RESNETS:
    DEPTH: 18
    OUT_FEATURES: [res3, res4, res5]
    RES2_OUT_CHANNELS: 64
    STRIDE_IN_1X1: false
  RETINAGATE: {FUSION: true, GATE: true, GATE_REDUCTION: 16, SCALE: false, SE: true,
    SE_REDUCTION: 16}
  RETINANET:
    IN_FEATURES: [p3, p4, p5, p6, p7, fused]
    NORM: BN
    NUM_CLASSES: 7
    NUM_CONVS: 2
    SMOOTH_L1_LOSS_BETA: 0.0
  ROI_BOX_CASCADE_HEAD:
    BBOX_REG_WEIGHTS:
    - [10.0, 10.0, 5.0, 5.0]
    - [20.0, 20.0, 10.0, 10.0]
    - [30.0, 30.0, 15.0, 15.0]
  ROI_HEADS: {NUM_CLASSES: 7}
  SHIP:
    CANDIDATE_SCORE: 0.05
    CHANNELS: [32, 64, 96, 128]
    CROP_CHANNELS: [48, 96, 128]
    CROP_SIZE: 64
    HULLS: true
    TWO_VIEWS: false
  TIMM: ''
  WEIGHTS: hf://timm/resnet18.tv_in1k/model.safetensors
SEED: 1
SOLVER: {BASE_LR: 0.002, CHECKPOINT_PERIOD: 1000, EMA_DECAY: 0.999, FREEZE_NORMS: false,
  KEEP_CHECKPOINTS: 2, LR_SCHEDULER_NAME: WarmupCosineLR, MAX_GRAD_NORM: 10.0, MAX_ITER: 3000,
  OPTIMIZER: Muon, PRECISION: auto, RESNET_LR_FACTOR: 0.1, WARMUP_ITERS: 100, WEIGHT_DECAY: 0.05}
TEST: {KEEP_BEST: false}
VERSION: 2
