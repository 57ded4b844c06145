"""LIBLINEAR's `train` and `predict`. See docs/liblinear.md."""
