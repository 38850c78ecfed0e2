"""The unit of each output column, which `output_scale` selects."""

import numpy as np

from fastlle.kernels.types import Array
from fastlle.pipeline.model import Model


def apply_output_scale(model: Model) -> None:
    """Rescale the unit-norm columns of `model.embedding`, and keep `embedding * scales` fixed."""
    factors: Array | float
    match model.options.output_scale:
        case "unit_variance":
            factors = np.sqrt(model.dataset.n_global)
        case "input":
            factors = model.scales
        case _:
            return
    model.embedding *= factors
    model.scales = model.scales / factors
    if model.refinement_scales is not None:
        model.refinement_scales = model.refinement_scales / factors
