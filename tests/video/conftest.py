import pytest

from lookonce import Detector
from tests.bundles import colour_bundle


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    return colour_bundle(tmp_path_factory.mktemp("bundle") / "colours").path


@pytest.fixture(scope="session")
def detector(bundle):
    with Detector(bundle, "cpu") as detector:
        yield detector
