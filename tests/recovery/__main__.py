"""Replays one seed of the simulation, and prints all that happened: python -m tests.recovery 17"""

import argparse

from tests.recovery.scenario import draw
from tests.recovery.world import World

parser = argparse.ArgumentParser("python -m tests.recovery", description="Replay one seed.")
parser.add_argument("seed", type=int)
world = World(draw(parser.parse_args().seed))
try:
    world.run()
finally:
    print(world.scenario, world.story(), sep="\n")
