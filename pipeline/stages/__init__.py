"""Feature extraction: a plan of stages, run on memes, with or without the cache."""
