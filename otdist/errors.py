"""The errors and warnings that otdist raises."""


class InputError(ValueError):
    """The input or a setting is wrong. The message names the cause, and retrying will not help."""


class EmptyTableError(InputError):
    """A table has no files, or its files have no rows."""


class StoreError(InputError):
    """A store is unfinished, damaged, or written in a newer format."""


class UnavailableError(InputError):
    """A file, a permission, a worker or a device is lacking. Work done so far is sound, and is kept."""


class ConvergenceWarning(UserWarning):
    """A solver stopped before it met its tolerance."""


class LocalWorkWarning(UserWarning):
    """Work that was meant for a cluster ran in the calling process."""


class InputWarning(UserWarning):
    """The input was read, but perhaps not as it was meant."""
