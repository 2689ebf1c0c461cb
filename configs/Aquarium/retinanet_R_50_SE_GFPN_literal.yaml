# As in the paper, the fused map is one more map for the head. It has P3's stride and anchors.
_BASE_: Base-Aquarium.yaml
MODEL:
  RETINAGATE:
    SCALE: False
  RETINANET:
    IN_FEATURES: [p3, p4, p5, p6, p7, fused]
  ANCHOR_GENERATOR:
    SIZES: [[24, 30, 38], [48, 60, 76], [96, 121, 152], [192, 242, 305], [384, 484, 610], [24, 30, 38]]
