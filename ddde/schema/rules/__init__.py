"""What holds in nearly every row of a table: found once, kept in samples, and cited where it is broken."""
