"""The parts that the DataModules are built from."""
