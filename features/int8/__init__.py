"""Running a transformer with 8-bit weights, through ONNX Runtime."""

# Part of an int8 stage's key. Raise it when the conversion would give other values.
INT8_VERSION = 1
