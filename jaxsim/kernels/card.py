"""An NVIDIA card: compiling a kernel for it with NVRTC, and launching that through the driver."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from jaxsim.compiler.cache import cached
from jaxsim.kernels.scalars import UncoveredError
from jaxsim.kernels.source import ENTRY, Source
from jaxsim.parts.extras import extra_library

_OPTIONS = (b"--std=c++17", b"--disable-warnings", b"--ptxas-options=--verbose")
_ALIGNMENT = 256


class Binary(NamedTuple):
    code: bytes
    log: str
    """The assembler's report of registers and spills."""


def compile_for(architecture: str, source: Source) -> Binary:
    """Compile for an architecture such as "sm_90". This needs no card.

    The result is machine code, since a driver refuses the PTX of any compiler newer than itself.
    """
    nvrtc = _bindings("nvrtc")
    program = _checked(nvrtc.nvrtcCreateProgram(source.text.encode(), b"kernel.cu", 0, [], []))
    try:
        options = [*_OPTIONS, f"--gpu-architecture={architecture}".encode()]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
        _checked(nvrtc.nvrtcGetProgramLog(program, log))
        report = log.decode(errors="replace").rstrip("\0")
        if status:
            errors = [line for line in report.splitlines() if "error" in line]
            raise RuntimeError(f"NVRTC could not compile the kernel: {' '.join(errors[:1]) or status.name}\n{report}")
        code = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, code))
        return Binary(bytes(code), report)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@dataclasses.dataclass(frozen=True)
class Card:
    """One card, in the context that JAX has on it."""

    ordinal: int
    """CUDA's number for it."""

    def load(self, source: Source) -> Any:
        """Make a kernel ready for launches."""
        return cached(("kernel on a card", self, source.text), functools.partial(self._load, source))

    def launch(self, source: Source, lanes: int, arrays: list[Any], outputs: list[np.ndarray]) -> None:
        """Run a kernel for so many lanes on these arrays, wait for it, and fill the outputs."""
        kernel, driver, inputs = self.load(source), self._entered(), source.inputs(lanes, arrays)
        sizes = np.array([*(array.nbytes for array in (*inputs, *outputs)), lanes * source.scratch_bytes])
        ends = np.cumsum(sizes + _ALIGNMENT - sizes % _ALIGNMENT)
        memory = _checked(driver.cuMemAlloc(int(ends[-1])))
        try:
            addresses = np.array([int(memory) + int(start) for start in (0, *ends[:-1])], np.uint64)
            for array, address in zip(inputs, addresses.tolist(), strict=False):
                _checked(driver.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes))
            # The driver takes the address of each parameter, and each parameter is itself an address.
            parameters = addresses.ctypes.data + addresses.itemsize * np.arange(len(addresses), dtype=np.uint64)
            blocks, threads = source.grid(lanes)
            _checked(driver.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, 0, parameters.ctypes.data, 0))
            for array, address in zip(outputs, addresses[len(inputs) :].tolist(), strict=False):
                _checked(driver.cuMemcpyDtoH(array.ctypes.data, address, array.nbytes))  # It waits for the kernel.
        finally:
            driver.cuMemFree(memory)

    def _load(self, source: Source) -> Any:
        driver = self._entered()
        device, asked = _checked(driver.cuDeviceGet(self.ordinal)), driver.CUdevice_attribute
        major = _checked(driver.cuDeviceGetAttribute(asked.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))
        minor = _checked(driver.cuDeviceGetAttribute(asked.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
        module = _checked(driver.cuModuleLoadData(compile_for(f"sm_{major}{minor}", source).code))
        return _checked(driver.cuModuleGetFunction(module, ENTRY.encode()))

    def _entered(self) -> Any:
        """The driver, with this card current on the calling thread."""
        driver = _bindings("driver")
        _checked(driver.cuCtxSetCurrent(_context(self.ordinal)))
        return driver


def card_of(device: Any) -> Card:
    """The card behind one of JAX's devices."""
    if device.platform != "gpu" or "cuda" not in device.client.platform_version.lower():
        raise UncoveredError(f"kernels need an NVIDIA card, and the device is a {device.device_kind}")
    return Card(device.local_hardware_id)


@functools.cache
def _context(ordinal: int) -> Any:
    driver = _bindings("driver")
    _checked(driver.cuInit(0))
    return _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(ordinal))))


def _bindings(name: str) -> Any:
    return extra_library(f"cuda.bindings.{name}", "cuda", "The kernel back end")


def _checked(outcome: tuple[Any, ...]) -> Any:
    """Each of CUDA's functions gives a status, and then perhaps a result."""
    status, *results = outcome
    if status:
        raise RuntimeError(f"CUDA reports {status.name}")
    return results[0] if results else None
