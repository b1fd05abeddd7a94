"""Finding wrong class labels."""
