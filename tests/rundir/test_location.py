"""Paths and URLs mean the same for the run directory, predictions and the commands' outputs."""

import pytest

from regrow import RegrowError
from regrow.cli.output import Output
from regrow.prediction.folder import Folder
from regrow.rundir.store import Store


def test_dots_after_a_link_lead_where_the_system_takes_them(tmp_path):
    (tmp_path / "real/deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real/deep")
    Output(f"{tmp_path}/link/../model.ubj").write(b"trees")
    assert (tmp_path / "real/model.ubj").read_bytes() == b"trees"


@pytest.mark.parametrize("user", [Store, Folder, Output])
def test_a_url_that_lost_a_slash_is_named_without_its_secrets(user):
    with pytest.raises(RegrowError, match=r"s3:/bucket/x\b.*slash missing") as caught:
        user("s3:/key:SECRET@bucket/x?token=a'SECRET")
    assert "SECRET" not in str(caught.value)


def test_the_root_folder_is_no_output_file():
    with pytest.raises(RegrowError, match="it is a folder"):
        Output("file:///")
