"""Drawing synthetic rows that keep a table's constraints."""
