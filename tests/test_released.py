"""What a program written against a release relies on must still be there."""

from conftest import ROOT
from released.names import names


def test_every_released_name_and_default_is_kept(treepo):
    released = set((ROOT / "tests/released/names.txt").read_text().splitlines())
    assert sorted(released - names(treepo, ROOT)) == []
