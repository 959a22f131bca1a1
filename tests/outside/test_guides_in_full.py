"""README.md and the guides as they stand. Any CPU gives the same bits, so every figure that they show is compared."""

import pytest
from guides import PAGES, Reader


@pytest.fixture(scope="module")
def reader(treepo, tmp_path_factory):
    return Reader(treepo, tmp_path_factory.mktemp("guides"), shrink=False)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_print_what_is_shown(reader, page):
    reader.follow(page)
