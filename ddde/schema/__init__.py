"""Cells to numbers and back: learned once from the rows to fit, then only applied."""
