"""One module for each kind of error."""
