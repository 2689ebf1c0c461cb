_BASE_: Base-Aquarium.yaml
