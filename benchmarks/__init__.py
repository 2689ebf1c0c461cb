"""Speed and whole-scene measurements. `make bench` runs them all."""
