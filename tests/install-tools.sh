#!/usr/bin/env bash
# Installs into .venv the third-party tools that the tests run. `make test` calls this.
set -euo pipefail

# Third-party readers. transformers needs an older tokenizers than the pipeline, so they get their own environment.
"$UV" venv --quiet --allow-existing .venv/readers
"$UV" pip install --quiet --compile-bytecode --python .venv/readers/bin/python -r tests/requirements-readers.txt -e '.[s3]'
"$UV" pip install --quiet --python .venv/readers/bin/python --no-deps megatron-core==0.21.0 datatrove==0.10.1

npm install --silent --no-fund --no-audit --prefix .venv/azurite azurite@3.38.0
