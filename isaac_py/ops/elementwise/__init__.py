"""Expressions of arrays, evaluated element by element in one pass."""
