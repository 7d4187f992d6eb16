"""The GPU back end: as many lanes at once as the memory holds, with steps unrolled. It runs on any device."""

from typing import Any

from jaxsim.backends.base import CALL_OVERHEAD, Inputs, Schedule, Stretch, Tiling, Workload, stretch_for
from jaxsim.backends.lanewise import Lanewise
from jaxsim.compiler.options import safe_options
from jaxsim.compiler.target import Target
from jaxsim.parts.names import Arrays
from jaxsim.run.program import Program

_STRETCH_WORK = 5e11
_BUFFER_BYTES = 2**27
_UNROLL = 16
_TEMPORARIES = 16
"""How many arrays of the widest size a step is taken to hold at once."""
_DEFAULT_MEMORY = 2**33


def device_memory(device: Any) -> int:
    return (device.memory_stats() or {}).get("bytes_limit", _DEFAULT_MEMORY)


class Gpu(Lanewise):
    name = "gpu"

    def __init__(self, program: Program, workload: Workload) -> None:
        super().__init__(program, workload)
        temporaries = _TEMPORARIES * self.cost.widest * program.carry.state.x.dtype.itemsize
        lane_bytes = 2 * self.carry_bytes + self.sample_bytes + workload.swept_bytes + temporaries
        tiles = self.cut(max(device_memory(workload.devices[0]) // 2 // lane_bytes, 1), one_point=False)
        width = len(tiles[0])
        self.target, self.turns, self.options = Target(width, cpu=False, unroll=_UNROLL), 1, safe_options()
        stretch = stretch_for(_STRETCH_WORK, self.cost.work * width + CALL_OVERHEAD)
        self.tiling = Tiling(tiles, width, False, stretch=stretch, stops=self.stops_within(_BUFFER_BYTES, width))

    def advance(self, device: Any, inputs: Inputs, carry: Arrays, schedule: Schedule) -> Stretch:
        outcome = self.run_loop(device, inputs, carry, schedule, inline_trig=False)
        return Stretch(outcome.carry, outcome.samples)
