"""Drawing rows: from the density, or under conditions; made to keep the rules; written as the source was."""
