"""A fitted model, its folder, its p-values and its explanations."""
