import importlib.util

import pytest

from easyrec_stream.localhub import LocalHub

# These run in the TensorFlow 2.15 environment: `.venv-estimator/bin/pytest tests/estimator`.
collect_ignore_glob = [] if importlib.util.find_spec("tensorflow_estimator") else ["test_*.py"]


@pytest.fixture
def hub():
    with LocalHub() as hub:
        yield hub
