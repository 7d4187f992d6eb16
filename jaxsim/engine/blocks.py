"""The content of a checkpoint file."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxsim import storage
from jaxsim.engine.batch import Snapshot
from jaxsim.parts.names import Arrays


class Evidence(NamedTuple):
    """Shows which simulation some runs belong to."""

    settings: dict[str, str]
    """The numbers and the kinds of part, as text."""
    programs: dict[str, str]
    """Digests of the code. They hold only under the versions that wrote them."""
    trial: np.ndarray | None
    """The first lane's iterate after a few ticks. It holds under any version."""
    spot_values: np.ndarray | None
    """The objective at some of the saved iterates. Older files have them only if it has a callback."""


@dataclasses.dataclass(frozen=True)
class Block:
    """Some runs at some points of the sweep. Its lanes are each point's runs, point after point."""

    points: np.ndarray
    """Their places in the flattened grid."""
    runs: range
    evidence: Evidence
    snapshot: Snapshot


def spell_blocks(blocks: list[Block]) -> tuple[dict[str, Any], Arrays]:
    """A file's header and arrays."""
    entries, arrays = [], Arrays()
    for number, block in enumerate(blocks):
        evidence, snapshot = block.evidence, block.snapshot
        runs = {"start": block.runs.start, "stop": block.runs.stop}
        entries.append(
            {"runs": runs, "done": snapshot.done, "settings": evidence.settings, "programs": evidence.programs}
        )
        own = {"points": block.points, "trial": evidence.trial, "spot_values": evidence.spot_values}
        own |= storage.within("carry", snapshot.carry)
        own |= storage.within("trace", snapshot.traces)
        own |= storage.within("ticks", snapshot.ticks)
        arrays |= storage.within(f"block{number}", {name: array for name, array in own.items() if array is not None})
    return {"blocks": entries}, arrays


def read_blocks(header: dict[str, Any], arrays: Arrays) -> list[Block]:
    """The inverse of `spell_blocks`."""
    blocks = []
    for number, entry in enumerate(header["blocks"]):
        own = storage.under(f"block{number}", arrays)
        evidence = Evidence(
            settings=entry["settings"],
            programs=entry["programs"],
            trial=own.get("trial"),
            spot_values=own.get("spot_values"),
        )
        snapshot = Snapshot(
            done=entry["done"],
            carry=storage.under("carry", own),
            traces=storage.under("trace", own),
            ticks=storage.under("ticks", own),
        )
        runs = range(entry["runs"]["start"], entry["runs"]["stop"])
        blocks.append(Block(own["points"], runs, evidence, snapshot))
    return blocks
