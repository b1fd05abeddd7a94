"""How a table's rows relate to each other: their order, their entities and their duplicates."""
