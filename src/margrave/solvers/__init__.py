"""Solvers for ½‖w‖² + Σ cᵢ·ℓ(yᵢ·w·xᵢ), many lanes at a time."""
