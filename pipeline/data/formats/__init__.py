"""Parsers for xlsx, Parquet and Arrow manifests, and the size limits on all manifests."""
