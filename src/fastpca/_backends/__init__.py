"""Arithmetic on one block: the extension, or the plain reference."""

from functools import cache
from importlib import import_module

from fastpca import _config
from fastpca._backends.interface import Backend


@cache
def _load(name: str) -> Backend:
    return import_module("fastpca._backends." + {"native": "native", "numpy": "reference"}[name])


def current() -> Backend:
    """The configured backend. A broken extension raises: there is no silent slow path."""
    return _load(_config.current().backend)
