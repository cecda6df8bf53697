"""Skips the key=value folders that a filter rules out, in any format."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

from regrow.data.runner import Runner
from regrow.data.sources.base import ColumnRequest, Source, SourceContents
from regrow.data.sources.listing import Listing
from regrow.data.sources.skipping import Filter

SourceFactory = Callable[[Listing, Filter | None], Source]


class FolderSkipping:
    """A source of files. Unless `prunes`, its reader leaves out the ruled-out files itself."""

    in_driver = False

    def __init__(
        self, listing: Listing, where: Filter, read: SourceFactory, *, prunes: bool
    ) -> None:
        self._listing, self._where, self._read = listing, where, read
        self._pruned = prunes and not where.must_count
        if self._pruned:
            files = list(compress(listing.files, where.may_match(listing.values())))
            listing = _Pruned(files or listing.files[:1], listing.outer_keys, listing)
        self._source = read(listing, where)

    def names(self) -> list[str] | None:
        return self._source.names()

    def scan(self, runner: Runner, needs: ColumnRequest) -> SourceContents:
        keys = {key for key in self._listing.keys if key in self._where.columns}
        # A model may need the folder 01 as a number, where the filter judged it as text.
        judged, needed = self._listing.columns(ColumnRequest()), self._listing.columns(needs)
        if all(judged[key].type == needed[key].type for key in keys):
            contents = self._source.scan(runner, needs)
            # A file's own column counts, and not its folder's name.
            if not self._pruned or all(keys <= part.constants.keys() for part in contents.parts):
                return contents
        return self._read(self._listing, None).scan(runner, needs)


@dataclass(frozen=True)
class _Pruned(Listing):
    """Some files of a listing, whose folders keep the types that they have in the whole."""

    whole: Listing

    @property
    def keys(self) -> list[str]:
        return self.whole.keys

    def with_folders(self, contents: SourceContents, needs: ColumnRequest) -> SourceContents:
        return self.whole.with_folders(contents, needs)
