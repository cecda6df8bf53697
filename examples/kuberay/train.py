"""Trains a binary classifier as a Ray job. Run again, it resumes from its run directory."""

import argparse

import regrow

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="Parquet or CSV that every node can read")
parser.add_argument("label")
parser.add_argument("run_dir", help="a URL, so that it outlives the cluster")
parser.add_argument("--workers", type=int, default=8)
parser.add_argument("--minimum", type=int, default=4)
parser.add_argument("--cpus", type=int, default=7)
parser.add_argument("--rounds", type=int, default=500)
arguments = parser.parse_args()

regrow.train(
    {"objective": "binary:logistic", "max_depth": 8, "eta": 0.1},
    regrow.Data(arguments.data, label=arguments.label),
    num_boost_round=arguments.rounds,
    # With the CPUs given, the run need not wait to see which nodes arrive.
    workers=regrow.Workers(arguments.workers, minimum=arguments.minimum, cpus=arguments.cpus),
    run_dir=arguments.run_dir,
)
