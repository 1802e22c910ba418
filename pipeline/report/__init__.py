"""Formatting results: tables, plots, the ablation report, the review page and the model card."""
