"""Chebyshev polynomials in M, which damp all but its lowest eigenvectors.

They need only products with the matrix, so they suit every method, and give the same result on any
number of threads. M is scaled to a unit diagonal.
"""

import numpy as np

from fastlle.eigensolvers.operators import Operator
from fastlle.eigensolvers.panels import (
    PANEL_WIDTH,
    allocate_panels,
    map_panels,
    multiply_panel,
    scale_to_float32,
)
from fastlle.errors import ConvergenceError
from fastlle.kernels.elementwise import copy_array
from fastlle.kernels.types import Array

_N_POWER_STEPS = 16  # enough to come within `_POWER_MARGIN` of the largest eigenvalue
_POWER_MARGIN = 1.15  # power iteration converges from below
_POWER_DAMPING = 0.25  # keeps the unnormalized iterates within the range of float32
_MIN_DEGREE = 12  # below this, the dense work between polynomials would dominate
_MAX_DEGREE = 4000  # above this, float32 rounding cancels the polynomial's gain
STEPS_FROM_FILTERED_START = 6  # typical LOBPCG steps, for predicting the cost
STEPS_FROM_CONVERGED_START = 2


class ChebyshevPreconditioner:
    """Operates in place on blocks whose size is a multiple of `PANEL_WIDTH`.

    `product_budget` counts products with one panel. `set_interval` raises ConvergenceError if the
    remaining steps are predicted to exceed it, or twice as many products have been spent.
    """

    def __init__(self, operator: Operator, noise: Array, product_budget: float) -> None:
        self.degree = _MIN_DEGREE
        self.expected_steps = STEPS_FROM_FILTERED_START
        self._product_budget = product_budget
        self._n_products = 0.0
        diagonal = operator.compute_diagonal() + operator.shift
        self._scales = diagonal**-0.5
        factors = operator.get_factors()
        scales = [self._scales, *(np.ones(len(operator)) for _ in factors[1:]), self._scales]
        self._factors = [
            scale_to_float32(factor, left=scales[index + 1], right=scales[index])
            for index, factor in enumerate(factors)
        ]
        self._panels = allocate_panels(2 + len(factors), len(operator))
        self._upper_bound = self._estimate_spectral_radius(noise)
        self._lower_bound = self._upper_bound / _MIN_DEGREE**2
        # The ratio of a low eigenvalue of M to that of the scaled matrix.
        self._mean_diagonal = float(diagonal @ operator.null_vector[:, 0] ** 2)

    def _estimate_spectral_radius(self, noise: Array) -> float:
        x, previous = self._panels[:2]
        copy_array(x, noise)
        for _ in range(_N_POWER_STEPS):
            self._multiply(x, x, previous, _POWER_DAMPING, 0, 0, 0)
            x, previous = previous, x
        growth = float(np.linalg.norm(x) / np.linalg.norm(previous))
        return _POWER_MARGIN / _POWER_DAMPING * growth

    def _multiply(self, x: Array, b: Array, out: Array, *factors: float) -> None:
        """out = f₀ M x + f₁ x + f₂ b + f₃ out, for f = `factors`."""
        image = x
        if len(self._factors) == 2:
            image = self._panels[3]
            multiply_panel(self._factors[0], x, (x, b), image, 1, 0, 0, 0)
        multiply_panel(self._factors[-1], image, (x, b), out, *factors)

    @property
    def condition_number(self) -> float:
        """The ratio of the ends of the damped interval."""
        return self._upper_bound / self._lower_bound

    def set_interval(self, eigenvalue: float, block_size: int, degree_factor: float) -> None:
        """Damp M's spectrum above `eigenvalue` by cosh(2 * `degree_factor`)."""
        scaled_eigenvalue = eigenvalue / self._mean_diagonal
        self._lower_bound = float(np.clip(scaled_eigenvalue, 1e-30, self._upper_bound / 4))
        unit_degree = np.sqrt(self.condition_number)
        degree = degree_factor * unit_degree
        expected_products = unit_degree * self.expected_steps * block_size / PANEL_WIDTH
        is_over_budget = max(expected_products, self._n_products / 2) > self._product_budget
        if degree > _MAX_DEGREE or is_over_budget:
            raise ConvergenceError("M's lowest eigenvalues are too small to find by iteration.")
        self.degree = int(max(degree, _MIN_DEGREE))

    def _run_iteration(self, block: Array, is_solve: bool) -> Array:
        """Chebyshev iteration on M x = block from x = 0 if `is_solve`, else on M x = 0."""
        center = (self._upper_bound + self._lower_bound) / 2
        radius = (self._upper_bound - self._lower_bound) / 2
        b, start, buffer = self._panels[:3]

        def iterate_panel() -> Array:
            x = start
            previous = buffer
            omega = 2.0
            if is_solve:  # the first step gives b / center; x is stored multiplied by center
                copy_array(b, x)
                omega = 1 / (1 - omega * (radius / center) ** 2 / 4)
                self._multiply(x, b, previous, -omega / center, omega, omega, 0)
            else:
                self._multiply(x, b, previous, -1 / center, 1, 0, 0)
            x, previous = previous, x
            for _ in range(self.degree - is_solve):
                omega = 1 / (1 - omega * (radius / center) ** 2 / 4)
                self._multiply(x, b, previous, -omega / center, omega, omega * is_solve, 1 - omega)
                x, previous = previous, x
            return x

        self._n_products += self.degree * block.shape[1] / PANEL_WIDTH
        if is_solve:
            return map_panels(block, (self._scales, self._scales / center), start, iterate_panel)
        return map_panels(block, (1 / self._scales, self._scales), start, iterate_panel)

    def apply_filter(self, block: Array) -> Array:
        """Damp the components of `block` that lie in the interval."""
        return self._run_iteration(block, is_solve=False)

    def apply(self, block: Array) -> Array:
        """Approximate M⁻¹ @ `block`, accurately for the components in the interval."""
        return self._run_iteration(block, is_solve=True)
