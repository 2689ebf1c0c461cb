_BASE_: Base-Aquarium.yaml
MODEL:
  RETINAGATE:
    FUSION: False
  RETINANET:
    IN_FEATURES: [p3, p4, p5, p6, p7]
  ANCHOR_GENERATOR:
    SIZES: [[24, 30, 38], [48, 60, 76], [96, 121, 152], [192, 242, 305], [384, 484, 610]]
