_BASE_: Base-Aquarium.yaml
MODEL:
  RETINAGATE:
    FUSION: False
    SCALE: False
