"""Pixel operations on the planes of a grid. Nothing here knows a method."""
