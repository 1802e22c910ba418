"""Parsers for JSON, xlsx, Parquet and Arrow manifests, and the size limits that they enforce."""
