"""`regrow report`"""

from regrow.cli.output import Output, echo
from regrow.report.html import render
from regrow.rundir import RunReader


def report(run_dir: str, /, *, output: str = "report.html") -> None:
    """Write a page about a run: its curves, workers and recoveries. Needs no cluster.

    Args:
        run_dir: The run directory: a path or a URL.
        output: The HTML file to write.
    """
    file = Output(output)
    # Names that came from a file system can hold lone surrogates.
    file.write(render(RunReader(run_dir)).encode(errors="replace"))
    echo(f"Wrote {file.name}.")
