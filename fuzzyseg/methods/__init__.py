"""The registry, and a module for each family of methods."""
