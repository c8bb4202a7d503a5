"""Measures kernels on a device and fits its models."""
