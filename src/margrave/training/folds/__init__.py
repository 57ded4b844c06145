"""Fitting a model to the rows outside each fold, for tuning and for calibration."""
