"""The formats that need a parser of their own, each kept within the limits on a manifest."""
