"""A fitted model, its scores and p-values, and its folder."""
