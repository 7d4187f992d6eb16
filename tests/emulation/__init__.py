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


def run(path, blocks, parameters):
    """The bytes behind each of a kernel's parameters, after it has run."""
    sizes = list(map(len, parameters))
    message = b"".join([np.array([blocks, *sizes], np.int64).tobytes(), *parameters])
    settings = {"ASAN_OPTIONS": "detect_leaks=0"}
    done = subprocess.run([path], input=message, capture_output=True, timeout=200, env=settings)
    assert not done.returncode, done.stderr.decode()
    return [done.stdout[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)]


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
        after = run(executable(source.text, self.flags), source.grid(lanes)[0], inputs + blanks)
        for array, content in zip(outputs, after[len(inputs) :], strict=False):
            array[...] = np.frombuffer(content, array.dtype).reshape(array.shape)
