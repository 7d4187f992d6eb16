"""What a simulation would make a card do, found by compiling for cards that need not be there."""

import collections
import dataclasses
import re
from unittest import mock

import jax
from jax.experimental import topologies

from jaxsim.backends import base, kernel
from jaxsim.engine import choice
from jaxsim.kernels.card import compile_for

NO_WORK = {
    "after-all",
    "add-dependency",
    "bitcast",
    "constant",
    "get-tuple-element",
    "opt-barrier",
    "parameter",
    "tuple",
}
"""Instructions of XLA's that launch nothing."""


@dataclasses.dataclass(frozen=True)
class Model:
    """A kind of card, with the figures from its data sheet that XLA's compiler asks for."""

    name: str
    capability: tuple[int, int]
    processors: int
    threads_a_processor: int
    shared_bytes: int
    memory_bandwidth: int

    def device(self):
        major, minor = self.capability
        facts = f"""
            cuda_compute_capability {{ major: {major} minor: {minor} }} core_count: {self.processors}
            threads_per_core_limit: {self.threads_a_processor} threads_per_block_limit: 1024 threads_per_warp: 32
            shared_memory_per_core: {self.shared_bytes} shared_memory_per_block_optin: {self.shared_bytes - 1024}
            shared_memory_per_block: 49152 registers_per_core_limit: 65536 registers_per_block_limit: 65536
            block_dim_limit_x: {2**31 - 1} block_dim_limit_y: 65535 block_dim_limit_z: 65535
            memory_bandwidth: {self.memory_bandwidth} l2_cache_size: {2**22} device_memory_size: {2**34}
            fpus_per_core: 64 clock_rate_ghz: 1.5 driver_version: "13.0.0" runtime_version: "13.0.0"
        """
        config = f'gpu_device_info {{ {facts} }} platform_name: "CUDA" device_description_str: "{self.name}"'
        return topologies.get_topology_desc(platform="cuda", target_config=config, topology="1x1x1").devices[0]


MODELS = (
    Model(
        "H100",
        (9, 0),
        processors=132,
        threads_a_processor=2048,
        shared_bytes=228 * 1024,
        memory_bandwidth=3_350 * 10**9,
    ),
    Model("T4", (7, 5), processors=40, threads_a_processor=1024, shared_bytes=64 * 1024, memory_bandwidth=320 * 10**9),
)


@dataclasses.dataclass
class Work:
    """What one simulation asked of a card."""

    backend: str = ""
    stretches: int = 0
    launches: int = 0
    sources: list = dataclasses.field(default_factory=list)
    xla_programs: dict = dataclasses.field(default_factory=dict)

    def load(self, source):
        self.sources.append(source)

    def launch(self, source, lanes, arrays, outputs):
        self.launches += 1
        for array in outputs:
            array.fill(0)


def work_of(job):
    """Run a job as "auto" would on a GPU. Kernels are counted but not run, and the XLA loop runs on the CPU."""
    work, compiled, advance = Work(), base.Backend.compiled, kernel.Kernel.advance

    def collecting(backend, variant, device, fn, options, *args):
        work.xla_programs[variant] = (fn, base.shapes_of(args))
        return compiled(backend, variant, device, fn, options, *args)

    def counting(*args):
        work.stretches += 1
        return advance(*args)

    with (
        mock.patch.object(kernel, "card_of", lambda device: work),
        mock.patch.object(kernel.Kernel, "advance", counting),
        mock.patch.object(base.Backend, "compiled", collecting),
        mock.patch.object(choice, "fastest_first", lambda device: choice.ON_GPU),
        mock.patch.object(choice, "require_agreement", lambda batch: None),
    ):
        work.backend = job().attrs["backend"]
    return work


def registers_and_spills(source, model):
    """The registers of a thread, and the bytes that did not fit in them, from the assembler's report."""
    log = compile_for("sm_{}{}".format(*model.capability), source).log
    return int(re.search(r"Used (\d+) registers", log)[1]), sum(map(int, re.findall(r"(\d+) bytes spill stores", log)))


def launches_and_waits(fn, args, model):
    """For one call of an XLA program, compiled for this model."""
    place = jax.sharding.SingleDeviceSharding(model.device())
    placed = jax.tree.map(lambda like: jax.ShapeDtypeStruct(like.shape, like.dtype, sharding=place), args)
    with jax.enable_x64(True), base.our_promotion():
        counts = count_in_hlo(jax.jit(fn).lower(*placed).compile().as_text())
    return counts["launches"], counts["waits"]


def count_in_hlo(text):
    """Launches, and waits for the host. A branch or a loop of unknown length is one wait, and is not entered."""
    bodies, lines = {}, []
    for line in text.splitlines():
        if heading := re.match(r"(ENTRY )?%(\S+) .*\{$", line):
            lines = bodies["entry" if heading[1] else heading[2]] = []
        elif line.startswith("  "):
            lines.append(line)

    def count(name):
        counts = collections.Counter()
        for line in bodies[name]:
            operation = re.search(r" = .*?[\])}] ([a-z][a-z-]*)\(", line)[1]
            trips = re.search(r'known_trip_count":\{"n":"(\d+)"', line)
            if operation == "call" or (operation == "while" and trips):
                inner = count(re.search(r"(?:to_apply|body)=%([\w.-]+)", line)[1])
                counts.update({kind: number * (int(trips[1]) if trips else 1) for kind, number in inner.items()})
            elif operation in ("while", "conditional"):
                counts["waits"] += 1
            elif operation not in NO_WORK:
                counts["launches"] += 1
        return counts

    return count("entry")
