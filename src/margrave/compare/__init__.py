"""Comparing methods on one data set, by the experiment of Jovanovich and Lazar (2013).

`study` runs each method in a `worker` process, and `results` sums the runs up.
"""
