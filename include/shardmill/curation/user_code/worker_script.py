"""The program that runs the user's function. Any environment may run it: it needs only Python 3.9's standard library.

Its arguments are `describe PACKAGE`, or `serve SOCKET_FD STACK_FD`. Messages are pickles of built-in values.
"""

from __future__ import annotations

import contextlib
import faulthandler
import importlib.machinery
import importlib.util
import operator
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Iterable, Mapping, Set
from typing import Any

HEADER_BYTES = 8
PICKLE_PROTOCOL = 5


class ResultError(Exception):
    """The function's result violates its contract. The message is a sentence without its subject."""


def describe_imports(package: str) -> dict[str, list[str]]:
    """Return the directories in which `package` is installed, and the suffixes of modules' files."""
    importlib.invalidate_caches()
    locations: Iterable[str] = []
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(package):
            locations = spec.submodule_search_locations or filter(None, [spec.origin])
    return {"directories": list(map(os.path.dirname, locations)), "suffixes": importlib.machinery.all_suffixes()}


def _list_versions() -> list[str]:
    from importlib.metadata import distributions

    records = filter(None, (distribution.metadata for distribution in distributions()))
    return [sys.implementation.cache_tag, *sorted({f"{item.get('Name')} {item.get('Version')}" for item in records})]


def _load_function(call: str, sys_path: list[str] | None, shadowing_modules: list[str], sources: list[str]) -> Any:
    # A tokenize.py beside the corpus file must not break the libraries that import the standard module of that name.
    root = os.path.dirname(os.__file__)
    standard_library = [] if shadowing_modules else [root, os.path.join(root, "lib-dynload")]
    sys.path[:] = [*standard_library, os.getcwd(), *(sys_path or sys.path)]
    for name in shadowing_modules:
        sys.modules.pop(name, None)
    for source in sources:
        # Python treats cached bytecode as current after an edit of the same size within one second.
        with contextlib.suppress(OSError):
            os.unlink(importlib.util.cache_from_source(source))
    module, _, attribute = call.partition(":")
    function = operator.attrgetter(attribute)(importlib.import_module(module))
    if not callable(function):
        raise TypeError(f"{attribute} is of type {type(function).__name__}, not a function.")
    return function


def _convert_to_list(result: Any) -> list[Any]:
    values = result.tolist() if hasattr(result, "tolist") else result
    if isinstance(values, (str, bytes, Mapping, Set)) or not isinstance(values, Iterable):
        raise ResultError(
            f"returned a value of type {type(result).__name__}. It must return a list, one item per text."
        )
    return list(values)


def _convert_score(score: Any) -> float:
    if isinstance(score, (list, tuple)) or getattr(score, "ndim", 0) > 0:
        raise ResultError(f"returned a sequence of length {len(score):,} for a text. It must return one number each.")
    try:
        return float("nan" if score is None else score)
    except (TypeError, ValueError, OverflowError):
        raise ResultError(f"returned a value of type {type(score).__name__} that is not a number.") from None


def _convert_text(text: Any, original: str) -> bytes | bool | None:
    """True means that the text is unchanged."""
    if text is None:
        return None
    if not isinstance(text, str):
        raise ResultError(
            f"returned an item of type {type(text).__name__}. Each must be a str, or None to drop a text."
        )
    try:
        return True if text == original else text.encode()
    except UnicodeEncodeError as error:
        raise ResultError(f"returned the lone surrogate {text[error.start]!a}, which UTF-8 cannot encode.") from None


def _call_function(function: Any, role: str, data: bytes, offsets: list[int]) -> list[Any]:
    texts = [data[start:end].decode() for start, end in zip(offsets, offsets[1:])]
    values = _convert_to_list(function(texts.copy()))  # The function may modify its argument.
    if len(values) != len(texts):
        noun = "scores" if role == "scorer" else "items"
        raise ResultError(f"returned {len(values):,} {noun} for {len(texts):,} texts. It must return one per text.")
    return list(map(_convert_score, values) if role == "scorer" else map(_convert_text, values, texts))


def _format_error(error: BaseException) -> str:
    frames, internal_modules = error.__traceback__, ("__main__", "importlib", "_frozen")
    while frames and (frames.tb_frame.f_globals.get("__name__") or "").startswith(internal_modules):
        frames = frames.tb_next
    return "failed.\n" + "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _find_local_files(module_names: set[str], directory: str) -> list[str]:
    """Return the files of those modules that were imported from `directory`, and not from an environment in it."""
    stems = {entry.partition(".")[0] for entry in os.listdir(directory)} if module_names else set()
    names = [name for name in module_names if name.partition(".")[0] in stems]
    files = {name: getattr(sys.modules.get(name), "__file__", None) or "" for name in names}
    return [file for name, file in files.items() if file.startswith(os.path.join(directory, *name.split(".")))]


def _serve_requests(socket_fd: int, stack_fd: int) -> None:
    """The first request loads the function, and each later one calls it."""
    for descriptor in (socket_fd, stack_fd):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(stack_fd, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack_fd, all_threads=False)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    function, directory, seen_modules = None, os.getcwd(), set(sys.modules)
    with open(socket_fd, "rb", closefd=False) as requests, open(socket_fd, "wb") as responses:
        while requests.peek(1):
            request, values, message = pickle.load(requests), None, None
            try:
                os.chdir(directory)
                if function is None:
                    function = _load_function(*request)
                else:
                    values = _call_function(function, *request)
            except ResultError as error:
                message = str(error)
            except BaseException as error:
                message = _format_error(error)
            new_modules = set(sys.modules) - seen_modules if len(sys.modules) != len(seen_modules) else set()
            seen_modules |= new_modules
            response = pickle.dumps((message, values, _find_local_files(new_modules, directory)), PICKLE_PROTOCOL)
            responses.write(len(response).to_bytes(HEADER_BYTES, "little"))
            responses.write(response)
            responses.flush()


if __name__ == "__main__":
    if os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    command, *arguments = sys.argv[1:]
    del sys.argv[1:]
    if command == "serve":
        _serve_requests(*map(int, arguments))
    else:
        import json

        print("\n" + json.dumps({**describe_imports(*arguments), "versions": _list_versions()}))
