"""Training and calibration: from labelled files to a model."""
