"""Other programs' model files."""
