"""The similarity index, nearest-neighbor search and clustering."""
