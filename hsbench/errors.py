"""The error that users can act on."""


class InputError(ValueError):
    """A problem with the user's files or options. The command line prints it as one line."""
