"""Keeps pyarrow from importing pandas, which takes a quarter of a second, merely to test the types of arguments."""

import sys
from contextlib import suppress


class _PandasBlocker:
    def find_spec(self, name: str, *arguments: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def defer_pandas_import() -> None:
    """pyarrow tries the import once, and after a failure only for a function that requires pandas.

    Call it while no other thread imports pandas.
    """
    if "pandas" not in sys.modules:
        import pyarrow as pa

        # Cython would take a None in `sys.modules` for the module.
        sys.meta_path.insert(0, blocker := _PandasBlocker())
        try:
            pa.array([0])
        finally:
            sys.meta_path.remove(blocker)


def enable_pandas_values() -> None:
    """Undo `defer_pandas_import`. Only pandas' types hold Arrow's nanosecond timestamps and durations."""
    import pyarrow as pa

    with suppress(ImportError):
        pa.array([0]).to_pandas()
