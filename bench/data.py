"""Benchmark inputs by name. Real data sets come from the directories given with --data."""

import argparse
import ast
import gzip
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy import sparse

from fastlle.gallery import curved_box, swiss_roll

FASHION_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
_BATCH_SIZE = 10_000  # keeps temporary arrays out of the measured peak memory


def _read_fashion(kind, header_bytes):
    paths = (FASHION_DIRECTORY / f"{split}-{kind}-ubyte.gz" for split in ("train", "t10k"))
    contents = (gzip.decompress(path.read_bytes()) for path in paths)
    return np.concatenate([np.frombuffer(each, np.uint8, offset=header_bytes) for each in contents])


def _generate_vectors(n_samples, bend=1.0):
    """Like a model's embeddings: 384 float32 features, ten curved dimensions, and noise."""
    rng = np.random.default_rng(0)
    latent = rng.random((n_samples, 10), np.float32)
    frequencies = bend * rng.standard_normal((10, 384), np.float32)
    phases = 7 * rng.random(384, np.float32)
    X = np.empty((n_samples, 384), np.float32)
    for start in range(0, n_samples, _BATCH_SIZE):
        rows = slice(start, start + _BATCH_SIZE)
        batch = np.sin(latent[rows] @ frequencies + phases)
        X[rows] = batch + 0.05 * rng.standard_normal(batch.shape, np.float32)
    return X, latent


def _generate_documents(n_samples, length=100, vocabulary_size=50_000):
    """TF-IDF vectors of documents whose words follow Zipf's law."""
    from sklearn.feature_extraction.text import TfidfTransformer

    frequencies = 1 / np.arange(1, vocabulary_size + 1)
    rng = np.random.default_rng(0)
    words = rng.choice(vocabulary_size, length * n_samples, p=frequencies / frequencies.sum())
    indptr = length * np.arange(n_samples + 1)
    counts = sparse.csr_array((np.ones(len(words)), words, indptr), (n_samples, vocabulary_size))
    counts.sum_duplicates()
    return sparse.csr_array(TfidfTransformer().fit_transform(counts)), None


def _generate_clusters(n_samples, n_clusters):
    rng = np.random.default_rng(0)
    labels = rng.permutation(n_samples) % n_clusters
    centers = 30 * rng.standard_normal((n_clusters, 10))
    return centers[labels] + rng.standard_normal((n_samples, 10)), labels


GENERATORS = {
    "roll": swiss_roll,
    "noisy-roll": lambda n_samples: swiss_roll(n_samples, noise=0.3),
    "box": curved_box,
    "vectors": _generate_vectors,
    "words": _generate_documents,
    "clusters": _generate_clusters,
    "noise": lambda *shape: (np.random.default_rng(0).standard_normal(shape), None),
}


def _find_file(stem, data_directories):
    paths = (Path(directory) / f"{stem}.npz" for directory in data_directories)
    return next((path for path in paths if path.exists()), None)


def load_dataset(name, data_directories=()):
    """Return X, and its labels or true coordinates or None.

    Names: roll:N, noisy-roll:N, box:N:DIMENSION:FEATURES, vectors:N, words:N, clusters:N:COUNT,
    noise:N:FEATURES, fashion, or STEM for STEM.npz (arrays X and y) in one of `data_directories`.
    The name of a real data set may end in :N for its first N samples.
    """
    kind, *sizes = name.split(":")
    if kind in GENERATORS:
        return GENERATORS[kind](*map(int, sizes))
    rows = slice(int(sizes[0]) if sizes else None)
    if kind == "fashion":
        images = _read_fashion("images-idx3", 16).reshape(-1, 784)
        return images[rows].copy(), _read_fashion("labels-idx1", 8)[rows]
    with np.load(_find_file(kind, data_directories)) as arrays:
        return arrays["X"][rows], arrays["y"][rows] if "y" in arrays else None


def load_shuffled(name, data_directories, max_samples=None):
    """Return X and y of `load_dataset` in a fixed random order, up to `max_samples` of them."""
    X, y = load_dataset(name, data_directories)
    indices = np.random.default_rng(0).permutation(X.shape[0])[:max_samples]
    return X[indices], None if y is None else y[indices]


def select_available(cases, data_directories):
    """Yield the cases whose data exists, and name the others."""
    for case in cases:
        kind = parse_case(case)[0].split(":")[0]
        is_installed = kind in GENERATORS or (kind == "fashion" and FASHION_DIRECTORY.exists())
        if is_installed or _find_file(kind, data_directories):
            yield case
        else:
            print(f"Skipping {case}: its data is neither installed nor under --data.")


def parse_case(case):
    """Return the data set's name and the estimator's options from DATA/MODIFIER/...

    A modifier is NAME=VALUE, a method, "defaults" (reg="auto"), or "lowest" (reg="auto" with
    coordinates="lowest").
    """
    name, *modifiers = case.split("/")
    options = {}
    for modifier in modifiers:
        if modifier in ("defaults", "lowest"):
            options["reg"] = "auto"
            options["coordinates"] = "auto" if modifier == "defaults" else "lowest"
            continue
        key, _, value = modifier.rpartition("=")
        with suppress(ValueError, SyntaxError):
            value = ast.literal_eval(value)
        options[key or "method"] = value
    return name, options


def create_parser(description, default_cases):
    """An argument parser with the cases and the --data directories."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "cases", nargs="*", default=default_cases, help="see parse_case in bench/data.py"
    )
    parser.add_argument(
        "--data", action="append", default=[], help="a directory of .npz data sets; repeatable"
    )
    return parser
