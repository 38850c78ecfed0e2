"""Advice in the report must help when it is followed."""

import pytest
from sklearn.datasets import load_digits

import fastlle
from fastlle import LocallyLinearEmbedding
from fastlle.gallery import curved_box, recovery, swiss_roll

DIGITS = load_digits().data[:900]


@pytest.mark.parametrize("X", [swiss_roll(3000, 0.4)[0], DIGITS], ids=len)
def test_advice_to_use_the_defaults_raises_the_score(X):
    model = LocallyLinearEmbedding(reg=1e-3).fit(X)
    assert "try the defaults" in model.report_.notes[0]
    default = LocallyLinearEmbedding().fit(X)
    assert (
        fastlle.quality(X, default.embedding_).score
        > fastlle.quality(X, model.embedding_).score + 0.02
    )


@pytest.mark.parametrize(("dimension", "d"), [(1, 2), (2, 3), (2, 6)])
def test_advice_on_the_dimension_is_true(dimension, d):
    X, truth = curved_box(3000, dimension, 20, bend=4.0 / dimension)
    (note,) = LocallyLinearEmbedding(n_components=d).fit(X).report_.notes
    assert note.endswith(f"try n_components={dimension}.")
    model = LocallyLinearEmbedding(n_components=dimension).fit(X)
    assert model.report_.notes == []
    assert recovery(model.embedding_, truth).min() > 0.98


@pytest.mark.parametrize("d", [2, 4, 30])
def test_no_advice_where_nothing_is_known_to_help(d):
    (note,) = LocallyLinearEmbedding(n_components=d).fit(DIGITS).report_.notes
    assert "not faithful" in note
    assert "try" not in note
