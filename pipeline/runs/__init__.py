"""The folders of runs and ablations: writing, reading and listing them."""
