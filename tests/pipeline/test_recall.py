from dataclasses import replace

import pytest
from sklearn.datasets import load_digits

from fastlle.neighbors.search import NeighborSearch
from fastlle.options import Options
from fastlle.pipeline.fit import fit_model, run_stages
from fastlle.pipeline.neighborhoods import find_neighborhoods
from helpers.shapes import make_sheet


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize(
    ("X", "options", "expected_recalls"),
    [
        (load_digits().data[:300], {}, [0.93]),
        (load_digits().data[:300], {"n_components": 4}, [0.99]),
        (make_sheet(300)[0], {}, [0.93, 0.99]),
        (make_sheet(300)[0], {"reg": 1e-3}, [0.99]),
    ],
)
def test_only_refined_fits_keep_a_low_recall(monkeypatch, has_index, X, options, expected_recalls):
    recalls = []

    def build_graph(search, index, fitted, min_recall=0.99, initial_graph=None):
        recalls.append(min_recall)
        index.recall = min_recall
        return index.build_graph(search.k)

    def search(*arguments):
        result = find_neighborhoods(*arguments)
        return result if has_index else replace(result, index=None)

    def run(*arguments, **keywords):
        return run_stages(*arguments, search, **keywords)

    monkeypatch.setattr(NeighborSearch, "build_graph", build_graph)
    assert fit_model(X, Options(**options), stages=run).report.recall == expected_recalls[-1]
    assert recalls == expected_recalls
