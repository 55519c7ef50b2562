"""The error that users see."""


class LnnError(Exception):
    """A fault in what the user gave or has installed.

    The message holds the place, the cause and the remedy. Commands print it with no traceback.
    """
