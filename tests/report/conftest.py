import pytest

from tests.rundir.support import hurry


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    hurry(monkeypatch.setattr)
