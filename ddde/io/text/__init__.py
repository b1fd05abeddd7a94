"""Text files as tables: separators, headers and footers."""
