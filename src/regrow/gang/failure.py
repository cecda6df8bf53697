"""Carries an exception from a worker to the driver, whether or not it can be pickled."""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from ray import cloudpickle

from regrow import errors
from regrow.errors import DataError, RegrowError, UserCodeError
from regrow.phrases import explain


class RemoteTraceback(Exception):
    """The traceback of an exception on a worker, as text."""


@contextmanager
def user_code(what: str) -> Iterator[None]:
    """Blame any exception on the user's `what`."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise UserCodeError(f"{what} raised {_summary(error)}") from error


def ends_worker(error: BaseException) -> str | None:
    """The cause of death, if the error counts as one. Another worker may fare better."""
    if isinstance(error, SystemExit):
        return f"exited with status {error.code}"
    if isinstance(error, MemoryError) or (_is_native(error) and "bad_alloc" in str(error)):
        return "ran out of memory"
    return None


@dataclass(frozen=True)
class Failure:
    kind: type[RegrowError]
    message: str
    pickled_cause: bytes | None = None
    trace: str | None = None

    @classmethod
    def of(cls, error: BaseException, where: str | None = None) -> Failure:
        cause: BaseException | None = error
        if isinstance(error, RegrowError):
            kind = next(base for base in type(error).__mro__ if base.__module__ == errors.__name__)
            message, cause = str(error), error.__cause__
        elif _is_native(error):
            kind, message, cause = DataError, f"XGBoost refused: {explain(error)}", None
        else:
            kind, message = RegrowError, f"A worker failed with {_summary(error)}"
        if where:
            message += f" ({where})"
        if cause is None:
            return cls(kind, message)
        pickled = None
        with suppress(Exception):
            pickled = cloudpickle.dumps(cause)
        return cls(kind, message, pickled, "".join(traceback.format_exception(cause)))

    def error(self) -> RegrowError:
        error = self.kind(self.message)
        if self.trace is not None:
            error.__cause__ = remote = RemoteTraceback(f"\n{self.trace.rstrip()}")
            with suppress(Exception):
                cause = pickle.loads(self.pickled_cause or b"")
                cause.__cause__, error.__cause__ = remote, cause
        return error


def _is_native(error: BaseException) -> bool:
    return type(error).__name__ == "XGBoostError"


def _summary(error: BaseException) -> str:
    return traceback.format_exception_only(error)[0].strip()
