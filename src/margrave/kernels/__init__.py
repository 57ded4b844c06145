"""Compiled building blocks: vectors, rows, losses, and the compiler that caches them."""
