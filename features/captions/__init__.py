"""The LSTM captioners, which read cached features."""
