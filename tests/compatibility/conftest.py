from pathlib import Path

import pytest

RELEASES = sorted(Path(__file__).parent.glob("release-*"))


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder of one release's files, which `record` wrote. Open only copies of them."""
    return request.param
