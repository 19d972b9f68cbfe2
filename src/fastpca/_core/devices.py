"""Where an array of PyTorch, CuPy or array-api-strict lives, and the way there and back."""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, cast

import numpy as np

from fastpca._core.errors import InvalidInputError
from fastpca._core.types import Array, DType, is_instance

# NumPy gives an array of this size huge pages, so a copy to it spends far less on page faults.
LARGE_BYTES = 2**22


def namespace_of(array: Any) -> Any:
    """The functions of the array's library, under the names of the array API."""
    if isinstance(array, np.ndarray):
        return np
    device = device_of(array)
    assert device is not None
    return device.xp


def type_name(array: Any) -> str:
    return str(array.dtype).rpartition(".")[2]


@cache
def _namespace(library: str) -> Any:
    return import_module(library if "strict" in library else f"array_api_compat.{library}")


class Device(NamedTuple):
    """A library, and its own object for the device."""

    library: str
    place: Any

    def __str__(self) -> str:
        return f"{self.library} on {self.place}"

    @property
    def xp(self) -> Any:
        try:
            return _namespace(self.library)
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f"Arrays of {self} need fastpca's gpu extra: pip install array-api-compat."
            ) from error

    @property
    def is_host(self) -> bool:
        """Whether its arrays are ordinary memory, which NumPy can view."""
        return self.library == "torch" and self.place.type == "cpu"

    def require_float64(self) -> None:
        try:
            self.xp.empty(0, dtype=self.xp.float64, device=self.place)
        except (TypeError, ValueError) as error:
            raise InvalidInputError(
                f"fastpca computes in float64, which {self} lacks. Move X to the CPU."
            ) from error

    def plain(self, array: Any) -> Any:
        """The array without a gradient, or a lazy negation that our kernels would not see."""
        return array.detach().resolve_neg() if self.library == "torch" else array

    def put(self, array: Any) -> Any:
        """The array on this device. On a CPU it may share the memory of the argument."""
        if isinstance(array, Resident):
            return array.values
        if device_of(array) == self:
            return array
        asarray = (sys.modules["torch"] if self.is_host else self.xp).asarray
        return asarray(np.require(on_host(array), requirements=["C", "W"]), device=self.place)

    def fetch(self, array: Any) -> Array:
        """The array as NumPy's. On a CPU it may share the memory of the argument."""
        if self.library == "torch":
            # A type that NumPy lacks is widened on the host, because Apple's GPUs have no float64.
            if not hasattr(np, name := type_name(array)):
                return array.detach().cpu().double().numpy()
            if self.is_host or array.nbytes < LARGE_BYTES:
                return array.numpy(force=True)
            out = np.empty(array.shape, name)
            sys.modules["torch"].from_numpy(out).copy_(array.detach())
            return out
        if self.library == "cupy":
            return array.get()
        return np.array(np.from_dlpack(array, device="cpu"), order="C")


def device_of(array: Any) -> Device | None:
    if type(array) is np.ndarray or array is None:
        return None
    for library, kind in (("torch", "Tensor"), ("cupy", "ndarray")):
        if is_instance(array, library, kind):
            return Device(library, cast(Any, array).device)
    is_strict = type(array).__module__.startswith("array_api_strict.")
    return Device("array_api_strict", array.device) if is_strict else None


def active(device: Device | None) -> AbstractContextManager[Any]:
    """Make the device current, because CuPy computes there, wherever the arrays are."""
    return device.place if device is not None and device.library == "cupy" else nullcontext()


def on_host(value: Any) -> Any:
    """A device's array as NumPy's, and any other value as it is."""
    return value if (device := device_of(value)) is None else device.fetch(value)


class Resident:
    """A matrix that stays on a device, behind the few operations that the layers above need.

    Operands may be NumPy's. Only ``np.asarray`` fetches it: NumPy's arithmetic refuses it.
    """

    __array_ufunc__ = None

    def __init__(self, values: Any, device: Device, is_transposed: bool = False) -> None:
        self.values, self.device, self.is_transposed = values, device, is_transposed
        self.shape, self.dtype = tuple(values.shape), np.dtype(type_name(values))

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.device.fetch(self.values), dtype, copy=copy)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def T(self) -> "Resident":
        return Resident(self.values.T, self.device, not self.is_transposed)

    def astype(self, dtype: DType, copy: bool = True) -> "Resident":
        xp = self.device.xp
        return Resident(xp.astype(self.values, getattr(xp, dtype.name), copy=copy), self.device)

    def copy(self) -> "Resident":
        return self.astype(self.dtype)

    def __getitem__(self, rows: int | slice | Array) -> "Resident":
        """One row, or those of a slice or a mask."""
        if isinstance(rows, int | slice):
            return Resident(self.values[rows, :], self.device)
        chosen = self.device.put(np.flatnonzero(rows))
        return Resident(self.device.xp.take(self.values, chosen, axis=0), self.device)

    def argmax(self, axis: int) -> Array:
        return self.device.fetch(self.device.xp.argmax(self.values, axis=axis))

    def __setitem__(self, rows: slice | Array, values: Any) -> None:
        values = self.device.put(values)
        if isinstance(rows, slice):
            self.values[rows, :] = values
        else:
            for index, row in enumerate(np.flatnonzero(rows).tolist()):
                self.values[row, :] = values[index, :]

    def _operand(self, other: Any) -> Any:
        """A scalar becomes Python's, which the device takes without a copy."""
        return float(other) if isinstance(other, float) else self.device.put(other)

    def __mul__(self, other: Any) -> "Resident":
        return Resident(self.values * self._operand(other), self.device)

    def __add__(self, other: Any) -> "Resident":
        return Resident(self.values + self._operand(other), self.device)

    def __sub__(self, other: Any) -> "Resident":
        return Resident(self.values - self._operand(other), self.device)


def contiguous(matrix: Any, dtype: DType) -> Any:
    """As `np.ascontiguousarray`, except that a resident matrix stays where it is."""
    if type(matrix) is Resident:
        return matrix.astype(dtype, copy=False)
    return np.ascontiguousarray(matrix, dtype)
