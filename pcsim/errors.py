"""The errors that pcsim raises. Each message gives the place, the fact and the remedy."""


class Error(Exception):
    """Base of every error that pcsim raises."""


class InputError(Error, ValueError):
    """An argument or setting cannot be used."""


class ModelError(InputError):
    """A model is not valid."""


class DataError(InputError):
    """Data, or a stored file, cannot be read or do not fit the model."""


class NumericalError(Error, ArithmeticError):
    """A run diverged, left a function's domain, or did not converge."""
