"""One run's step and samples as the fast back ends take them: rewritten, and as functions of their `Inputs`."""

from jax import Array

from jaxsim.backends.base import Inputs
from jaxsim.compiler.rewrite import rewritten
from jaxsim.parts.names import Arrays
from jaxsim.run.program import Program


def take_step(
    program: Program, inputs: Inputs, carry: Arrays, tick: Array, *, cpu: bool = False, inline_trig: bool = False
) -> tuple[Arrays, Array]:
    """The next carry, and whether every angle was small enough for inline sin and cos."""
    step = program.with_constants(inputs.constants).step
    return rewritten(step, (inputs.shared | inputs.own, carry, inputs.words, tick), cpu=cpu, inline_trig=inline_trig)


def take_sample(program: Program, name: str, inputs: Inputs, carry: Arrays, tick: Array, *, cpu: bool = False) -> Array:
    """The sample of the record of this name."""
    sample = program.with_constants(inputs.constants).samples[name]
    return rewritten(sample, (inputs.shared | inputs.own, carry, tick), cpu=cpu, inline_trig=False)[0]
