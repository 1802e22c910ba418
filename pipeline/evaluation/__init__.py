"""The evaluation that `train` and `ablate` share: splits, groups, folds, fitting and scoring."""
