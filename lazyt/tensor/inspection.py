"""What the Array API namespace supports, and its one device."""

from typing import Any

import numpy as np

import lazyt
from lazyt.core.dtypes import HALVES
from lazyt.core.settings import config
from lazyt.tensor.data_types import DTYPES, isdtype

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
MOST_DIMENSIONS = 64  # NumPy's limit


def namespace(api_version: str | None) -> Any:
    """What `__array_namespace__` gives."""
    if api_version is not None and api_version not in API_VERSIONS:
        raise ValueError(f"lazyt has no version {api_version!r} of the Array API; it has {', '.join(API_VERSIONS)}")
    return lazyt.tensor


def current_device() -> str:
    """Where `lazyt.config.device` puts arrays: "cpu" or "cuda:N"."""
    return str(lazyt.runtime.devices.current_backend().device)


def check_device(device: Any) -> None:
    if device is not None and str(device) not in (config.device, current_device()):
        raise ValueError(f"lazyt's arrays are on {current_device()!r}, not {device!r}: set lazyt.config.device")


class NamespaceInfo:
    """The capabilities, devices and dtypes of `lazyt.tensor`."""

    def capabilities(self) -> dict[str, Any]:
        """Which optional parts of the standard there are."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MOST_DIMENSIONS}

    def default_device(self) -> str:
        """The device that `lazyt.config.device` selects."""
        return current_device()

    def devices(self) -> tuple[str, ...]:
        """The devices that a `device` argument may name."""
        return (current_device(),)

    def default_dtypes(self, *, device: Any = None) -> dict[str, np.dtype]:
        """The dtypes that Python numbers and indices get."""
        check_device(device)
        return {"real floating": DTYPES[config.floatX], "integral": DTYPES["int64"], "indexing": DTYPES["int64"]}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, np.dtype]:
        """The standard's dtypes that lazyt has, by name; with `kind`, those of that kind."""
        check_device(device)
        standard = {name: dtype for name, dtype in DTYPES.items() if name not in HALVES}
        return {name: dtype for name, dtype in standard.items() if kind is None or isdtype(dtype, kind)}
