"""Prints the story of one seed: `python -m tests.runtime.scheduler SEED`."""

import argparse

from tests.runtime.scheduler.scenario import draw
from tests.runtime.scheduler.world import World

parser = argparse.ArgumentParser(
    "python -m tests.runtime.scheduler", description="Replay one seed."
)
parser.add_argument("seed", type=int)
world = World(draw(parser.parse_args().seed))
try:
    world.run()
finally:
    print(world.scenario, world.story(), sep="\n")
