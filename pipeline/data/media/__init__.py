"""Pictures: where their bytes are stored, how they are decoded, and the decode workers."""
