"""A stand-in for NVIDIA's driver library, so that the real bindings and our real calls to them can be run."""

import ctypes
import subprocess
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p

from emulation import executable, run

# The bindings find every other function through this one.
LIBRARY = """
void* (*find)(const char*);
int cuGetProcAddress_v2(const char* name, void** function, int version, unsigned long long flags, int* status) {
    *function = find(name);
    return 0;
}
"""
SIGNATURES = {
    "cuInit": [c_uint],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxSetCurrent": [c_void_p],
    "cuModuleLoadData": [POINTER(c_void_p), c_void_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuMemAlloc": [POINTER(c_void_p), c_size_t],
    "cuMemFree": [c_void_p],
    "cuMemcpyHtoD": [c_void_p, c_void_p, c_size_t],
    "cuMemcpyDtoH": [c_void_p, c_void_p, c_size_t],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(POINTER(c_void_p)), c_void_p],
}
SUCCESS, OUT_OF_MEMORY = 0, 2
CAPABILITY = {75: 7, 76: 5}
"""Those of a T4, by the numbers of the attributes."""
HANDLE = 0x1234


class Driver:
    """It is loaded once for a process. Tell it the `source` of the kernel that it will be given."""

    def __init__(self, folder):
        self.source, self.memory, self.has_room, self.images = None, {}, True, []
        self.functions = {
            name.encode(): ctypes.CFUNCTYPE(c_int, *types)(self._with_status(name))
            for name, types in SIGNATURES.items()
        }
        command = ["g++", "-x", "c", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1", "-"]
        subprocess.run(command, input=LIBRARY, text=True, check=True)
        self.library = ctypes.CDLL(folder / "libcuda.so.1")
        self.find = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self._address)
        c_void_p.in_dll(self.library, "find").value = ctypes.cast(self.find, c_void_p).value

    def _address(self, name):
        return ctypes.cast(self.functions.get(name), c_void_p).value

    def _with_status(self, name):
        return lambda *args: getattr(self, name, lambda *args: None)(*args) or SUCCESS

    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = CAPABILITY[attribute]

    def cuModuleLoadData(self, module, image):
        self.images.append(ctypes.string_at(image, 4))
        module[0] = HANDLE

    def cuModuleGetFunction(self, function, module, name):
        function[0] = HANDLE + 1 if (module, name) == (HANDLE, b"advance") else 0

    def cuMemAlloc(self, address, size):
        if not self.has_room:
            return OUT_OF_MEMORY
        block = ctypes.create_string_buffer(size)
        address[0] = ctypes.addressof(block)
        self.memory[address[0]] = block

    def cuMemFree(self, address):
        del self.memory[address]

    def cuMemcpyHtoD(self, target, source, size):
        ctypes.memmove(target, source, size)

    cuMemcpyDtoH = cuMemcpyHtoD

    def cuLaunchKernel(self, function, blocks, *others):
        *shape, shared_bytes, _, parameters, _ = others
        assert (function, shape, shared_bytes) == (HANDLE + 1, [1, 1, self.source.grid(1)[1], 1, 1], 0)
        starts = [parameters[place][0] for place in range(self.source.text.count("__restrict__") + 1)]
        ends = [*starts[1:], starts[0] + len(self.memory[starts[0]])]
        before = [ctypes.string_at(start, end - start) for start, end in zip(starts, ends, strict=True)]
        for start, content in zip(starts, run(executable(self.source.text, ("-O0",)), blocks, before), strict=True):
            ctypes.memmove(start, content, len(content))
