import subprocess
import sys

SCRIPT = """
from regrow.runtime.worker.usage import peak_bytes
before = peak_bytes()
len(b"x" * (100 << 20))
print(before >> 20, peak_bytes() >> 20)
"""


def test_the_peak_is_the_processes_own_and_outlasts_what_caused_it():
    ballast = b"x" * (300 << 20)
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True)
    before, after = map(int, done.stdout.split())
    assert before < len(ballast) >> 20
    assert 95 < after - before < 110
