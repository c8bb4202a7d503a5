"""Serves calls: chooses a kernel, compiles it once, and keeps the prepared launch."""
