"""Scoring new memes, with a trained run or with none."""
