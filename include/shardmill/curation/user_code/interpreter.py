"""The Python environment that runs the user's function: this one, or the one that the key `python` names."""

import os
import subprocess
from pathlib import Path

import msgspec

from shardmill.common.errors import UsageError
from shardmill.config.user_code import UserCodeSettings
from shardmill.curation.user_code import worker_script

PROBE_TIMEOUT_SECONDS = 120
#: They describe this process's environment.
_INTERPRETER_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONPLATLIBDIR", "VIRTUAL_ENV", "__PYVENV_LAUNCHER__")
#: A shell, given as `python` by mistake, rejects this as a syntax error.
_VERSION_CHECK = "print(__import__('sys').version_info >= (3, 9))"


class InterpreterInfo(msgspec.Struct):
    #: Where the function's top-level package is installed.
    directories: list[str]
    #: Of modules' files.
    suffixes: list[str]
    #: Of Python and of each installed package. Empty for this process's environment.
    versions: list[str] = []


def get_environment_variables(python: str | None) -> dict[str, str]:
    if not python:
        return dict(os.environ)
    variables = {name: value for name, value in os.environ.items() if name not in _INTERPRETER_VARIABLES}
    return variables | {"PATH": os.pathsep.join([str(Path(python).parent), *os.get_exec_path()])}


def describe_interpreter(settings: UserCodeSettings) -> InterpreterInfo:
    """Raise UsageError unless `settings.python` is absent or a supported interpreter."""
    python, package = settings.python, settings.call.partition(":")[0].partition(".")[0]
    if not python:
        return InterpreterInfo(**worker_script.describe_imports(package))

    def make_error(cause: str) -> UsageError:
        hint = "Give the path of an environment's interpreter, such as /opt/torch/bin/python."
        return UsageError(f"python: {python} {cause}. {hint}")

    def read_last_line(*arguments: str) -> bytes:
        try:
            result = subprocess.run(
                [python, *arguments],
                env=get_environment_variables(python),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=PROBE_TIMEOUT_SECONDS,
            )
        except OSError as error:
            raise make_error(
                f"cannot be run ({error.strerror})" if Path(python).exists() else "does not exist"
            ) from None
        except subprocess.TimeoutExpired:
            raise make_error(f"did not answer within {PROBE_TIMEOUT_SECONDS} s") from None
        if result.returncode:
            output = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise make_error(f"is not a working Python interpreter (exit status {result.returncode}: {output})")
        return result.stdout.strip().rpartition(b"\n")[2]

    if read_last_line("-c", _VERSION_CHECK) != b"True":
        raise make_error("is not Python 3.9 or later")
    return msgspec.json.decode(read_last_line(worker_script.__file__, "describe", package), type=InterpreterInfo)
