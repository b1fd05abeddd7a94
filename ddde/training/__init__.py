"""Lightning modules, DataModules, callbacks and W&B."""
