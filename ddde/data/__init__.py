"""Tables, schemas, images and toy distributions."""
