"""fastlle's exceptions and its warning."""


class InputError(ValueError):
    """Bad input, options or files. Any other ValueError from a fit is a bug in fastlle."""


class ConvergenceError(RuntimeError):
    """The eigensolver did not reach its tolerance."""


class EmbeddingWarning(UserWarning):
    """The embedding is usable, but has a property that is easy to misread."""
