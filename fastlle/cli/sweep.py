"""fastlle sweep"""

from argparse import Namespace

from fastlle.analysis.tuning import sweep
from fastlle.cli import plotting
from fastlle.cli.job import start_job
from fastlle.cli.parser import format_flags, get_parameters
from fastlle.cli.results import write_results
from fastlle.cli.training import read_training_input


def run(arguments: Namespace) -> None:
    start_job(arguments)
    training = read_training_input(arguments)
    result = sweep(training.data.X, **get_parameters(arguments))
    print(result)
    standardize = {"standardize": True} if arguments.standardize else {}
    print("flags:", *format_flags(result.best_params_ | standardize))
    write_results(arguments, result.model, training, sweep=result.table)
    if arguments.plot and plotting.is_page(arguments.plot):
        plotting.write_training_plot(arguments.plot, result.model, training)
    elif arguments.plot:
        plotting.use_headless_backend()
        plotting.save_figure(result.plot_embeddings(plotting.get_labels(training)), arguments.plot)
