"""The error that users see."""


class StereoError(ValueError):
    """Something about the input, the settings or the machine that the user can put right.

    The command line and the nodes show its message without a traceback.
    """
