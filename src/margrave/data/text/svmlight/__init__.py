"""The SVMlight format."""
