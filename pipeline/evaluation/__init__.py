"""The one engine of `train` and `ablate`: splits, groups and folds, and fitting and scoring."""
