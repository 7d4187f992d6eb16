#!/usr/bin/env bash
# The device checks and the benchmark, in one call. Each part has a time limit, so the whole takes under ten minutes.
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD" XLA_PYTHON_CLIENT_PREALLOCATE=false
timeout 200 python -m pytest -q -o addopts= tests/test_devices.py tests/test_streams.py -k "gpu or million or draws or tf32"
checks=$?
timeout 380 python benchmarks/speed.py && exit $checks
