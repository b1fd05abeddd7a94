"""Scoring rows against a fitted model: flags, reasons, drift and events."""
