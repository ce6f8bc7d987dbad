"""Compiles kernels and runs them on threads or a GPU. Nothing here knows an image."""
