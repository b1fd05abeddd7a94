"""Plots, the HTML report and output tables."""
