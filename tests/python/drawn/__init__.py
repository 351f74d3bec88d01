"""Draws whole programs, checks them against NumPy, and shrinks those that fail.

A new construct joins with a step in `formulas.py` and its meaning in `oracle.py`. A new back end
joins with a preset in `check.py`.
"""
