"""One call from a result to a figure. Each function takes optional Matplotlib axes and returns them.

Each point of a sweep is a series. Series differ in line and marker as well as in colour, a label keeps all three
across the panels of a figure, and every figure says which runs diverged.
"""

from jaxsim.plots.curves import loss_curve, paths
from jaxsim.plots.densities import histogram
from jaxsim.plots.estimates import intervals, log_axes, scaling
from jaxsim.plots.maps import heatmap

__all__ = ["heatmap", "histogram", "intervals", "log_axes", "loss_curve", "paths", "scaling"]
