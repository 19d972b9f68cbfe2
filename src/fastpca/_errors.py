"""The exception for input that cannot be used."""


class InvalidInputError(ValueError, TypeError):
    """Data or a parameter of the wrong kind. Like scikit-learn's, it is caught as either base."""
