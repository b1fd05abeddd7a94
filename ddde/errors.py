"""The error for anything that the user, rather than the program, has to fix."""


class InputError(ValueError):
    """Bad data, arguments or files. The command line prints its message alone, on one line."""
