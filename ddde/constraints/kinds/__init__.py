"""One module for each kind of constraint. Every module here is imported, which registers its classes."""
