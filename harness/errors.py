"""Why something could not run."""


class CannotRun(Exception):
    """A cause that the user can act on. The command line shows the message alone and exits with 2."""


class Unavailable(Exception):
    """This machine or this source cannot serve a backend. The report says so, and the others run."""
