"""Fits a method's model to an image, and labels images with it. Nothing here knows a file."""
