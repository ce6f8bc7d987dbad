"""The methods, and how one is fitted to an image and then labels it. Nothing here knows a file."""
