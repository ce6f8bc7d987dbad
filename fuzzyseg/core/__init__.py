"""Compiled kernels and what runs them. Nothing here knows a method by name."""
