# The control: the same fused map, with no gate.
_BASE_: Base-Aquarium.yaml
MODEL:
  RETINAGATE:
    GATE: False
