"""A clean sheet, and the defects that collapse or crash plain LLE when they are added to it."""

import numpy as np

from helpers.shapes import bend_to_cylinder, make_sheet, rotate_to_features

N_SHEET = 900
SHEET, FLAT = make_sheet(N_SHEET)


def repeat_with_noise(X, n_copies, noise, rng):
    repeated = np.repeat(X, n_copies, axis=0)
    return repeated + noise * rng.standard_normal(repeated.shape)


def _append_to_sheet(make_samples):
    return lambda rng: np.r_[SHEET, make_samples(rng)]


_EXTRA_SAMPLES = {
    "duplicates": lambda rng: np.r_[SHEET, np.repeat(SHEET[:5], 50, axis=0)],
    "3 near duplicates each": lambda rng: repeat_with_noise(SHEET, 3, 1e-6, rng),
    "19 near duplicates each": lambda rng: repeat_with_noise(SHEET, 19, 1e-5, rng),
    "large compact classes": lambda rng: repeat_with_noise(SHEET[:3], 150, 1e-8, rng),
    "one clique": lambda rng: bend_to_cylinder(repeat_with_noise(FLAT[:1], 14, 1e-3, rng)),
    "cliques": lambda rng: bend_to_cylinder(repeat_with_noise(FLAT[:25], 14, 1e-3, rng)),
    "small components": lambda rng: repeat_with_noise(rng.normal(0, 40, (6, 3)), 15, 0.01, rng),
    "outliers": lambda rng: np.r_[rng.normal(0, 30, (8, 3)), [[1e12, 0, 0]]],
    "remote group": lambda rng: repeat_with_noise([[0, 4.0, 1]], 6, 0.05, rng),
    "off-manifold samples": lambda rng: bend_to_cylinder(FLAT[:6], lift=0.5),
}
# Each maps a generator to an input whose first N_SHEET samples have the coordinates FLAT.
DEFECTS = {
    **{name: _append_to_sheet(make_samples) for name, make_samples in _EXTRA_SAMPLES.items()},
    "large offset": lambda rng: rotate_to_features(SHEET, 25) + 1e10,
    "tiny with a constant feature": lambda rng: np.c_[SHEET * 1e-200, np.full(N_SHEET, 3.0)],
    "huge": lambda rng: SHEET * 1e200,
    "huge float32": lambda rng: rotate_to_features(SHEET, 25).astype("f4") * np.float32(1e30),
    "no curvature": lambda rng: rotate_to_features(FLAT, 9),
}
