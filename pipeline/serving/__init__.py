"""`serve`: a `Model` behind HTTP. Only `serve.py` imports without the extra of that name."""
