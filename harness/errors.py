"""The one error that means "could not run"."""


class CannotRun(Exception):
    """A cause that the user can act on. The command line shows the message alone and exits with 2."""
