_BASE_: ../Base-RetinaNet.yaml
MODEL:
  RETINANET:
    NUM_CLASSES: 7
DATASETS:
  TRAIN: [aquarium_train, aquarium_valid]  # as in the paper
  TEST: [aquarium_test]
INPUT:
  MIN_SIZE_TRAIN: [512, 576, 640, 704, 768, 832, 896]
  MAX_SIZE_TRAIN: 1200
  MIN_SIZE_TEST: 768
  MAX_SIZE_TEST: 1024
SOLVER:
  IMS_PER_BATCH: 8
  MAX_ITER: 6000
