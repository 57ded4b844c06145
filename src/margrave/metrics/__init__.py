"""Metrics of each task, as scikit-learn defines them, gathered a batch of rows at a time.

Where a tally takes weights, a weight of k acts as k copies of the row.
"""
