"""The exceptions that the commands turn into one-line messages and exit codes."""


class FuzzysegError(Exception):
    """Something the user can put right. The message gives the cause and the remedy, on one line.

    It names an option by its Python keyword, in backticks. The commands respell those as their flags.
    """


class UsageError(FuzzysegError, ValueError):
    """The options are wrong whatever the image is (exit code 2)."""


class InputError(FuzzysegError, ValueError):
    """One image or file cannot be processed (exit code 1)."""


class DeviceError(FuzzysegError, RuntimeError):
    """The GPU is missing or cannot hold the image (exit code 1)."""
