"""Imports the slow libraries once, then runs each script that stdin requests in its own forked process."""

import gc
import json
import multiprocessing
import os
import runpy
import sys
from pathlib import Path

# The import takes about 5 CPU seconds, and includes torch and datasets.
from transformers import Trainer  # noqa: F401


def run_script(argv, environment, output_directory):
    for stream, name in ((sys.stdout, "stdout"), (sys.stderr, "stderr")):
        with Path(output_directory, name).open("w") as file:
            os.dup2(file.fileno(), stream.fileno())
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = argv
    runpy.run_path(argv[0], run_name="__main__")


if __name__ == "__main__":
    gc.freeze()
    for line in sys.stdin:
        process = multiprocessing.get_context("fork").Process(target=run_script, kwargs=json.loads(line))
        process.start()
        process.join()
        print(process.exitcode, flush=True)
