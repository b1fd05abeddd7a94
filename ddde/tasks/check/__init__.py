"""Finding wrong cells. Judges give odds, `blame` shares them out in a row, and `findings` words them."""
