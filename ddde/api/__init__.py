"""Whole jobs, shared by the command line and Python."""
