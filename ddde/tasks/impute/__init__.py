"""Imputing missing values."""
