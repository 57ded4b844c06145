"""The binary store: writing it, reading it, and training on it."""
