# The control: the same extra map, with no gate.
_BASE_: Base-Aquarium.yaml
MODEL:
  RETINAGATE:
    GATE: False
