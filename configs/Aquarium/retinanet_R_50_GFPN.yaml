_BASE_: Base-Aquarium.yaml
MODEL:
  RETINAGATE:
    SE: False
