"""From a table or from images to the rows that a fit learns from. Nothing here knows Lightning."""
