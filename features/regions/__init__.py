"""Object detectors with a common output: a picture's best boxes, and a feature vector for each."""
