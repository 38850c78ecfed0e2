"""Per-sample refinement of a layout of up to three axes; see docs/refinement.md."""

from fastlle.refinement.interpolation import interpolate_refined
from fastlle.refinement.optimizer import continue_refinement, refine_layout

__all__ = ["continue_refinement", "interpolate_refined", "refine_layout"]
