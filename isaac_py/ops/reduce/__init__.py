"""Reductions of arrays and of expressions, over any axes."""
