"""The files that the result of a user's function depends on, found without running its code."""

import ast
import contextlib
import os
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from shardmill.common.errors import UsageError
from shardmill.common.hashing import compute_digest, compute_file_digest
from shardmill.config.user_code import UserCodeSettings
from shardmill.curation.user_code.interpreter import describe_interpreter


def compute_scorer_fingerprint(name: str, settings: UserCodeSettings, directory: Path) -> str:
    try:
        return CodeFiles(settings, directory).compute_fingerprint()
    except UsageError as error:
        raise UsageError(f"scorers.{name}: {error}") from None


class CodeFiles:
    def __init__(self, settings: UserCodeSettings, directory: Path) -> None:
        self._settings, self._directory = settings, directory
        self.interpreter = describe_interpreter(settings)
        #: The function's module, and those that it imports from its own package or from beside the corpus file.
        self.modules = self._find_modules()
        #: Each with a label that is the same on every machine.
        self.labelled_files = [*sorted(self.modules.items()), *self._list_declared_files()]

    def compute_fingerprint(self) -> str:
        """Changes with the function's code, with its declared files, and with the packages of its `python`."""
        hashes = [(label, compute_file_digest(file)) for label, file in self.labelled_files]
        return compute_digest(self._settings.call, hashes, *self.interpreter.versions)

    def _list_declared_files(self) -> Iterator[tuple[str, Path]]:
        for path in map(Path, self._settings.files):
            if not path.exists():
                raise UsageError(f"files: {path} does not exist.")
            descendants = (Path(root, file) for root, _, files in os.walk(path, followlinks=True) for file in files)
            for file in sorted(filter(Path.is_file, descendants)) if path.is_dir() else [path]:
                if file.parent.name != "__pycache__":
                    yield str(file.relative_to(path)), file

    def _find_modules(self) -> dict[str, Path]:
        module, directory = self._settings.call.partition(":")[0], self._directory
        package, search_paths = module.partition(".")[0], [directory, *map(Path, self.interpreter.directories)]
        files: dict[str, Path] = {}
        pending = [module]
        while pending:
            for imported in accumulate(pending.pop().split("."), "{}.{}".format):
                locations = search_paths if imported.partition(".")[0] == package else [directory]
                if imported not in files and (file := self._find_module_file(imported, locations)):
                    files[imported] = file
                    pending += _parse_imports(imported, file)
        if module not in files:
            environment = f" for {self._settings.python}" if self._settings.python else ""
            raise UsageError(f"there is no module {module}, in {directory} or installed{environment}.")
        return files

    def _find_module_file(self, module: str, search_paths: list[Path]) -> Path | None:
        suffixes = ["/__init__.py", *self.interpreter.suffixes]
        paths = (Path(f"{root.joinpath(*module.split('.'))}{suffix}") for root in search_paths for suffix in suffixes)
        return next(filter(Path.is_file, paths), None)


def _parse_imports(module: str, file: Path) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError):  # Importing it reports the error.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = [*module.split("."), *(["__init__"] if file.stem == "__init__" else [])][: -node.level]
                base = ".".join([*package, *filter(None, [node.module])])
                yield from (f"{base}.{alias.name}" for alias in node.names)
