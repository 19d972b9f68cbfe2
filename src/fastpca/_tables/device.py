"""Arrays of PyTorch, CuPy or array-api-strict, whose blocks stay on their device."""

from functools import cached_property
from typing import Any

import numpy as np

from fastpca._core import config
from fastpca._core.devices import Device, device_of, type_name
from fastpca._core.errors import InvalidInputError
from fastpca._core.slices import EVERYTHING, Index
from fastpca._core.types import EPSILON, FLOAT32, FLOAT64, Array, DType
from fastpca._tables import integers
from fastpca._tables.arrays import ArrayTable
from fastpca._tables.base import Table, check_shape, check_type


def open_device(X: Any) -> Table | None:
    if (device := device_of(X)) is None:
        return None
    check_shape(tuple(X.shape))
    if "complex" in type_name(X):
        check_type(np.dtype(complex))
    if "strided" not in str(getattr(X, "layout", "strided")):
        raise InvalidInputError(
            "Sparse tensors are not supported. Pass X.to_dense(), or a sparse matrix of SciPy."
        )
    table = DeviceTable(X, device)
    # The extension reads a CPU's tensor in place, if NumPy has its type.
    is_native = config.current().backend == "native"
    return table.on_host() if device.is_host and is_native and hasattr(np, type_name(X)) else table


class DeviceTable(Table):
    """`convert` fetches a block to the host, for samples and for what only the host can do."""

    kind = "device"
    device: Device

    def __init__(self, values: Any, device: Device) -> None:
        self.values = values.detach() if device.library == "torch" else values
        self.device = self.home = device
        self.shape = tuple(values.shape)
        self.dtype = FLOAT32 if type_name(values) == "float32" else FLOAT64
        self.is_device_array = type_name(values) in ("float32", "float64")
        if type_name(values) in ("int64", "uint64"):
            self.resolutions = np.zeros(self.shape[1])

    @cached_property
    def resolution(self) -> float:  # type: ignore[override]
        is_float = "float" in type_name(self.values)
        spacing = float(self.device.xp.finfo(self.values.dtype).eps) if is_float else 0
        return max(spacing, EPSILON[FLOAT64])

    def _stored(self, device: Device, rows: Index, columns: Index) -> Any:
        xp, block = device.xp, self.values
        for axis, index in enumerate((rows, columns)):
            if isinstance(index, slice):
                part = slice(*index.indices(self.shape[axis]))
                block = block[:, part] if axis else block[part, :]
        for axis, index in enumerate((rows, columns)):
            if not isinstance(index, slice):
                block = xp.take(block, device.put(index.astype(np.int64)), axis=axis)
        return block

    def block_on(self, device: Device, rows: Index, columns: Index) -> Any:
        xp, block = device.xp, self._stored(device, rows, columns)
        is_ready = block.dtype in (xp.float32, xp.float64)
        return block if is_ready else xp.astype(block, xp.float64)

    def convert(self, rows: Index, columns: Index, dtype: DType) -> Array:
        return self.device.fetch(self.block_on(self.device, rows, columns)).astype(dtype)

    def remainders_on(self, device: Device, rows: Index, columns: Index) -> Any:
        return integers.remainders_of(self._stored(device, rows, columns), device.xp)

    def remainders(self, rows: Index, columns: Index) -> Array:
        return self.device.fetch(self.remainders_on(self.device, rows, columns))

    def on_host(self) -> Table:
        table = ArrayTable(self.device.fetch(self.values))
        table.home = self.device
        return table

    def take(self, rows: Array) -> Table:
        return DeviceTable(self.block_on(self.device, rows, EVERYTHING), self.device)

    def alongside(self, values: Any) -> Table:
        if hasattr(values, "tocsr"):  # A sparse matrix can only be read on the host.
            return super().alongside(values)
        return DeviceTable(self.device.put(values), self.device)

    def kept(self, *, copy: bool) -> Any:
        return self.device.xp.asarray(self.values, copy=copy)
