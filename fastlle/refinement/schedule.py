"""The grid, the number of steps and the annealed forces, for each size of problem.

Lengths are in layout units, in which the repulsion kernel has a width of 1.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

from fastlle.kernels.types import Array
from fastlle.refinement.repulsion import Grid

# Each table gives a value at these sample counts; others are interpolated in log N.
_SAMPLE_COUNTS = (20, 200, 4_000, 100_000)
# Further steps add little to the fraction of visible neighbors.
_STEP_COUNTS = (50, 50, 100, 140)
# By number of axes. A stronger repulsion tears the long edges of a small graph, and buckles the
# short ones of a large graph; a weaker one shrinks clusters below what a plot resolves.
_FINAL_REPULSIONS = {1: (6, 30, 80, 40), 2: (12, 70, 160, 70), 3: (15, 70, 150, 90)}
# By number of axes: the side of a box that holds the layout at that repulsion.
_BOX_SIDES = {1: (96, 128, 192, 192), 2: (56, 56, 72, 72), 3: (48, 48, 48, 48)}
# By number of axes. Above about 1, the grid no longer resolves the repulsion kernel.
_GRID_SPACINGS = {1: (0.25, 0.25, 0.25, 0.25), 2: (0.9, 0.9, 0.75, 0.5), 3: (1.2, 1.2, 1.2, 1.0)}
# By number of axes: up to this many samples, a sum over all pairs costs less than the mesh.
_MAX_DIRECT_SAMPLES = {1: 500, 2: 600, 3: 1_500}

# A weak repulsion and a wide attraction first settle the global arrangement, which takes longer in
# a large graph. At the end, an edge longer than the width hardly pulls, so it does not distort the
# shorter ones. A narrower final width makes classes purer, but leaves more edges long.
_INITIAL_REPULSION = 12
_INITIAL_SQUARED_WIDTHS = (150, 150, 150, 400)
_FINAL_SQUARED_WIDTHS = (6, 6, 6, 9)

# Of a fit's steps: enough for samples that were interpolated among their neighbors.
_CONTINUATION_FRACTION = 0.2


class Schedule(NamedTuple):
    grid: Grid
    is_direct: bool  # whether all pairs are summed; the grid then only bounds the layout
    repulsions: Array  # for each step
    squared_widths: Array  # of the attraction, for each step


def plan_schedule(n_samples: int, n_axes: int) -> Schedule:
    def interpolate_table(values: tuple[float, ...]) -> float:
        return float(np.interp(np.log(n_samples), np.log(_SAMPLE_COUNTS), values))

    side = interpolate_table(_BOX_SIDES[n_axes])
    size = fft.next_fast_len(round(side / interpolate_table(_GRID_SPACINGS[n_axes])), real=True)
    n_steps = round(interpolate_table(_STEP_COUNTS))
    final_repulsion = interpolate_table(_FINAL_REPULSIONS[n_axes])
    return Schedule(
        grid=Grid(shape=(size,) * n_axes, spacing=side / size),
        is_direct=n_samples <= _MAX_DIRECT_SAMPLES[n_axes],
        repulsions=np.geomspace(min(_INITIAL_REPULSION, final_repulsion), final_repulsion, n_steps),
        squared_widths=np.geomspace(
            interpolate_table(_INITIAL_SQUARED_WIDTHS),
            interpolate_table(_FINAL_SQUARED_WIDTHS),
            n_steps,
        ),
    )


def plan_continuation(n_samples: int, n_axes: int) -> Schedule:
    """Return the schedule of a fit, compressed into fewer steps."""
    schedule = plan_schedule(n_samples, n_axes)
    n_steps = len(schedule.repulsions)
    steps = np.linspace(0, n_steps - 1, round(_CONTINUATION_FRACTION * n_steps)).astype(int)
    return schedule._replace(
        repulsions=schedule.repulsions[steps], squared_widths=schedule.squared_widths[steps]
    )
