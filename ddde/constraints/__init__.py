"""Integrity constraints: what holds in nearly every row of a table.

``fit``, ``check`` and ``fill`` discover them in the same way. ``score`` and ``check`` cite those that a
row violates, and ``fill`` and ``sample`` keep them.
"""
