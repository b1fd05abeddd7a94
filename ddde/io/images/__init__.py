"""Image files, and their features under a pretrained backbone."""
