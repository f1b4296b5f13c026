"""Benchmarks for LLM serving that say what really ran, whether it was right, and how sure they are."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from attnsweep.api import LoadResult, measure
    from attnsweep.client.measure import ClientOptions
    from attnsweep.errors import UserError
    from attnsweep.workloads.spec import Load, Workload

__version__ = "0.1.0"
__all__ = ["ClientOptions", "Load", "LoadResult", "UserError", "Workload", "measure"]


def __getattr__(name: str) -> Any:
    # Imported on first use: every client process imports this package, and must start quickly.
    if name in __all__:
        return getattr(import_module("attnsweep.api"), name)
    raise AttributeError(f"module 'attnsweep' has no attribute '{name}'")
