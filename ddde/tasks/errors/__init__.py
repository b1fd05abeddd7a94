"""Finding wrong cells. Detectors give odds, attribution shares them out in a row, and a proposal explains each."""
