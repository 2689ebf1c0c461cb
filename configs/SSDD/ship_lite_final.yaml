# The shipped weights: a finished ship_lite run, continued on all of train, with larger patches
# and milder augmentation.
_BASE_: ship_lite.yaml
MODEL:
  WEIGHTS: output/SSDD/ship_lite/model.safetensors
DATASETS:
  TRAIN: [ssdd_train]
INPUT:
  PATCH:
    SIZE: 276  # No multiple of 32, so that the model meets the padding that images get.
    SCALE: [0.5, 1.4]
  TONE:
    PROBABILITY: 0.5
SOLVER:
  BASE_LR: 0.00025
  MAX_ITER: 5000
