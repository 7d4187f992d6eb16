"""A stand-in for a card: it builds a generated kernel's own source with g++, and runs it on the CPU."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
BUILDS = tempfile.TemporaryDirectory(prefix="kernels")
MEMORY_CHECKS = ("-O0", "-fsanitize=address,undefined", "-fsanitize=float-cast-overflow", "-fno-sanitize-recover=all")
RACE_CHECKS = ("-O0", "-fsanitize=thread")
GARBAGE = b"\xa5"


@functools.cache
def executable(text, flags):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    path = Path(tempfile.mkdtemp(dir=BUILDS.name)) / "kernel"
    whole = f'#include "cuda.h"\n{text}\n#include "main.h"\n'
    command = ["g++", "-std=c++17", "-pthread", "-w", f"-I{HERE}", *flags, "-o", path, "-x", "c++", "-"]
    built = subprocess.run(command, input=whole, text=True, capture_output=True)
    assert not built.returncode, built.stderr
    return path


class EmulatedCard:
    def __init__(self, flags=("-O0",)):
        self.flags, self.launches, self.sources = flags, 0, []

    def load(self, source):
        self.sources.append(source)
        return executable(source.text, self.flags)

    def launch(self, source, lanes, arrays, outputs):
        self.launches += 1
        inputs = [array.tobytes() for array in source.inputs(lanes, arrays)]
        blanks = [GARBAGE * size for size in (*(array.nbytes for array in outputs), lanes * source.scratch_bytes)]
        header = np.array([source.grid(lanes)[0], *map(len, inputs + blanks)], np.int64)
        message = b"".join([header.tobytes(), *inputs, *blanks])
        options = {"capture_output": True, "timeout": 200, "env": {"ASAN_OPTIONS": "detect_leaks=0"}}
        done = subprocess.run([executable(source.text, self.flags)], input=message, **options)
        assert not done.returncode, done.stderr.decode()
        start = sum(map(len, inputs))
        for array in outputs:
            array[...] = np.frombuffer(done.stdout, array.dtype, array.size, start).reshape(array.shape)
            start += array.nbytes
