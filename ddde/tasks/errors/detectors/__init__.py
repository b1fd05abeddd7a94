"""One module for each kind of error. Every module here is imported, which registers its detectors."""
