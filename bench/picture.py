"""The README's figure, from the layouts that `bench.quality` saved."""

import argparse
import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import fastlle
from bench.libraries import DISPLAY_NAMES

DEFAULT_LAYOUT_DIRECTORY = Path("build/layouts")
_DATASET_TITLES = {
    "noisy-roll": "Noisy Swiss roll",
    "fashion": "Fashion-MNIST",
    "glosses": "Sentence vectors",
}
_PANEL_INCHES = 3.6, 3.0
_MAX_FILE_BYTES = 300_000  # every clone of the repository carries it
_PALETTE_SIZES = 256, 128, 64, 32, 16


def get_layout_path(directory, case, library):
    return directory / f"{case.replace(':', '-').replace('/', '-')}.{library}.npz"


def draw_layouts(directory, cases, libraries):
    """Return a figure with a row for each case and a column for each library."""
    size = np.multiply(_PANEL_INCHES, (len(libraries), len(cases)))
    figure = Figure(size, layout="constrained")
    rows = figure.subplots(len(cases), len(libraries), squeeze=False)
    for case, axes in zip(cases, rows, strict=True):
        for library, ax in zip(libraries, axes, strict=True):
            with np.load(get_layout_path(directory, case, library)) as saved:
                Y = saved["Y"][:, :2]
                color = saved["y"].reshape(len(Y), -1)[:, 0] if "y" in saved else None
                fastlle.plot_embedding(Y, color, ax=ax, legend=False)
                summary = f"{saved['seconds']:.3g} s, {saved['visible_neighbors']:.2f} visible"
            ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
            ax.set_title(f"{DISPLAY_NAMES[library]}: {summary}", fontsize="medium")
            ax.set_aspect("equal", "datalim")
        name = case.partition("/")[0].partition(":")[0]
        axes[0].set_ylabel(f"{_DATASET_TITLES.get(name, name)}, {len(Y):,} samples")
    return figure


def save_small_png(figure, path):
    """Save with the largest palette that keeps the file under `_MAX_FILE_BYTES`."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120)
    image = Image.open(buffer).convert("RGB")
    for n_colors in _PALETTE_SIZES:
        image.quantize(n_colors, Image.Quantize.FASTOCTREE).save(path, optimize=True)
        if path.stat().st_size < _MAX_FILE_BYTES:
            return
    raise SystemExit(f"{path} exceeds {_MAX_FILE_BYTES:,} bytes. Draw fewer panels.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--cases", nargs="+", default=["noisy-roll:100000", "fashion:20000"])
    parser.add_argument(
        "--libraries", nargs="+", choices=DISPLAY_NAMES, default=["scikit-learn", "umap", "fastlle"]
    )
    parser.add_argument("--layouts", type=Path, default=DEFAULT_LAYOUT_DIRECTORY)
    arguments = parser.parse_args()
    figure = draw_layouts(arguments.layouts, arguments.cases, arguments.libraries)
    save_small_png(figure, arguments.path)


if __name__ == "__main__":
    main()
