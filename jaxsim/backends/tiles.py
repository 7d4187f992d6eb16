"""How many lanes a CPU should work on side by side. That follows from the step's cost and the machine's caches."""

import dataclasses
import math

from jaxsim.compiler.cost import Cost
from jaxsim.compiler.target import Target
from jaxsim.host import first_cache_bytes

TILE_BYTES = 2**19
"""The most carry in one call, which copies it."""

_USUAL_CACHE_BYTES = 48 * 2**10
_ARRAYS_IN_CACHE = 12
"""So many of a step's arrays should fit in a core's L1 cache together."""
_KERNEL_ARRAY_BYTES = 2 ** int(math.log2((first_cache_bytes() or _USUAL_CACHE_BYTES) / _ARRAYS_IN_CACHE))
_LEAST_KERNEL_WIDTH = 64

# Separate kernels need more work each, and take it from the L2 cache.
_SEPARATE_ARRAY_BYTES = 2**17
_SEPARATE_SCALAR_BYTES = 10 * 2**10

_VECTOR_WIDTH = 32
"""LLVM unrolls a shorter loop over lanes in full, and then leaves it scalar."""
_MOST_SCALAR_LANES = 7
"""More lanes than this are better padded to a multiple of `_VECTOR_WIDTH`."""
_OWN_VECTOR_LENGTH = 128
"""From this size, one run's own arrays vectorise better than lanes do, unless their rows are short."""
_MOST_IN_SHORT_ROWS = 1_024
"""From this size, lanes side by side would spill out of the L2 cache."""

# Lanes that share a matrix make one call to a library, which reads the matrix once for them all.
_PRODUCT_WIDTH = 64
_PRODUCT_WIDTH_MULTIPLE = 8
_MOST_PRODUCT_NUMBERS = 2**22
_LEAST_LIBRARY_PRODUCT = 2**15
"""With fewer multiplications for all the lanes, the call costs more than it saves."""
_NOTICEABLE_SHARE = 1 / 8


@dataclasses.dataclass(frozen=True)
class StepShape:
    """What the choice of a width needs to know about a step."""

    cost: Cost
    largest_carried: int
    """The most numbers in one array of the carry."""
    itemsize: int
    is_plain: bool
    """Whether a lane on its own could be compiled as one kernel."""

    @property
    def has_shared_matrix(self) -> bool:
        """A product with a run's own matrix is written out. Any other, across lanes, is a call to a library."""
        return self.cost.matrix > self.largest_carried

    def most_lanes(self) -> int:
        """The most lanes to have side by side."""
        cost = self.cost
        if self.is_plain and not self.has_shared_matrix:
            if self.largest_carried * self.itemsize * _LEAST_KERNEL_WIDTH > TILE_BYTES:
                return 1
            if cost.widest >= _OWN_VECTOR_LENGTH:
                has_short_rows = cost.row < _VECTOR_WIDTH and cost.widest < _MOST_IN_SHORT_ROWS
                return _VECTOR_WIDTH if has_short_rows else 1
            return max(_KERNEL_ARRAY_BYTES // (cost.widest * self.itemsize), _LEAST_KERNEL_WIDTH)
        fitting = min(_SEPARATE_ARRAY_BYTES // cost.widest, _SEPARATE_SCALAR_BYTES) // self.itemsize
        if self.has_shared_matrix and cost.products > _NOTICEABLE_SHARE * cost.work:
            for_the_library = min(_PRODUCT_WIDTH, _MOST_PRODUCT_NUMBERS // cost.widest)
            return max(fitting, for_the_library, 1)
        return fitting if fitting >= _VECTOR_WIDTH else 1

    def target(self, lanes: int) -> Target:
        """What to compile for a tile of so many lanes."""
        turns = math.ceil(lanes / self.most_lanes())
        width = math.ceil(lanes / turns)
        only_own_arrays_vectorise = min(lanes, self.most_lanes()) < _VECTOR_WIDTH <= self.cost.widest
        if only_own_arrays_vectorise and not self._is_for_the_library(width):
            width = 1
        if width > _MOST_SCALAR_LANES:
            multiple = _PRODUCT_WIDTH_MULTIPLE if self.has_shared_matrix else _VECTOR_WIDTH
            width = multiple * math.ceil(width / multiple)
        calls_library = self.has_shared_matrix and width > 1
        return Target(width, cpu=True, one_kernel=self.is_plain and not calls_library)

    def _is_for_the_library(self, width: int) -> bool:
        """Whether most of the work is in products that gain from taking so many lanes at once."""
        is_mostly_products = self.cost.products >= self.cost.work / 2
        is_tiny = self.is_plain and width * self.cost.matrix < _LEAST_LIBRARY_PRODUCT
        return is_mostly_products and not is_tiny
