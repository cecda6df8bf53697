"""`regrow soak`"""

import math
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from regrow.cli.output import Output, echo
from regrow.config import check_positive, check_whole
from regrow.errors import RegrowError
from regrow.soak.counts import FaultCounts


def soak(
    *,
    seconds: float | None = None,
    seed: int = 0,
    parents: int = 2,
    children: int = 3,
    run_dir: str | None = None,
    output: Path | None = None,
) -> None:
    """Train under random faults, and check every model against the undisturbed one.

    It runs on the Ray cluster at RAY_ADDRESS, or else on two nodes on this machine.

    Args:
        seconds: Start no further iteration after this long. Left out, it runs until Ctrl-C.
        seed: Fixes the data and the faults that are planned.
        parents: The runs that train at once, each driven by an actor that may be killed.
        children: The workers of each run, at least 2.
        run_dir: A path or URL for the runs' directories. On a cluster, all nodes must reach it.
        output: A JSON file for the counts. Left out, the path in TEST_OUTPUT_JSON, if any.
    """
    check_whole("--parents", parents, least=1)
    check_whole("--children", children, least=2)
    check_whole("--seed", seed, least=0)
    check_positive("--seconds", seconds, optional=True)
    if output is None and (named := os.environ.get("TEST_OUTPUT_JSON")):
        output = Path(named)
    if output:
        Output(str(output))
    counts, folder = FaultCounts(seed), run_dir or tempfile.mkdtemp(prefix="regrow-soak-")
    try:
        with suppress(KeyboardInterrupt):
            from regrow.soak.supervisor import supervise  # It loads Ray and XGBoost.

            with supervise(parents, children, seed, folder, counts) as supervisor:
                while not counts.iteration or counts.elapsed < (seconds or math.inf):
                    supervisor.iterate()
                    print(counts, flush=True)
                    if output:
                        counts.write(output)
    except Exception as error:
        if output:
            counts.write(output, str(error) or repr(error))
        if not isinstance(error, RegrowError):
            raise
        raise RegrowError(f"The soak failed with --seed {seed}. {error}") from error
    if run_dir is None:
        shutil.rmtree(folder, ignore_errors=True)
    echo(counts.verdict())
