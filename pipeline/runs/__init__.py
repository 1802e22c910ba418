"""The folders of runs and ablations: owning, writing, reading and listing them."""
