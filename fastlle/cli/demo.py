"""fastlle demo"""

from argparse import Namespace

from fastlle.cli.job import start_job
from fastlle.cli.parser import get_parameters
from fastlle.cli.plotting import write_plot
from fastlle.gallery import swiss_roll
from fastlle.io.writing import write_embedding
from fastlle.options import Options
from fastlle.pipeline.fit import fit_model


def run(arguments: Namespace) -> None:
    options = Options(**get_parameters(arguments))
    arguments.plot = arguments.plot or arguments.output.with_suffix(".png")
    start_job(arguments)
    X, true_coordinates = swiss_roll(max(arguments.n_samples, 0), noise=0.3)
    model = fit_model(X, options)
    write_embedding(arguments.output, [(model.embedding, {})])
    write_plot(arguments.plot, model, true_coordinates[:, 0])
    print(model.report)
