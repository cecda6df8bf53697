"""Real ranks in this process, each on a thread of its own."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from regrow.xgb import communicator
from regrow.xgb.sockets import CollectiveSockets
from regrow.xgb.tracker import Tracker


class Ranks:
    def __init__(self, count):
        self.tracker = Tracker("127.0.0.1", [0], count)
        self.address = self.tracker.address.result()
        self.sockets = CollectiveSockets(silence_seconds=30)
        self.threads = [ThreadPoolExecutor(1) for _ in range(count)]

    def each(self, work):
        started = [thread.submit(work, rank) for rank, thread in enumerate(self.threads)]
        return [future.result(30) for future in started]

    def join(self, first_port=None):
        def join(rank):
            communicator.join(self.address, rank, None if rank else first_port)
            self.sockets.claim()

        self.each(join)
        return self

    def close(self):
        self.tracker.close()
        self.tracker.wait()
        self.sockets.sever()
        self.each(lambda _: communicator.leave())
        for thread in self.threads:
            thread.shutdown()


@pytest.fixture
def ranks():
    """Four, since from that number on some links are not part of the ring."""
    ranks = Ranks(4)
    yield ranks
    ranks.close()
