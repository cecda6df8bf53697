"""All that reads the journal: live progress, metrics, the status and the HTML report."""

from regrow.report.metrics import Metrics
from regrow.report.progress import Progress

__all__ = ["Metrics", "Progress"]
