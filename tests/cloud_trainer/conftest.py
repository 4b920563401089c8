import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def stub_bundle_directory(stub_bundle, tmp_path_factory):
    stub_bundle.save(directory := tmp_path_factory.mktemp("stub-bundle"))
    return directory


@pytest.fixture
def spawn_python():
    """A function that starts a Python process, which is killed when the test ends."""
    processes = []

    def spawn(*arguments, **options):
        processes.append(subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **options))
        return processes[-1]

    yield spawn
    for process in processes:
        process.kill()
        process.communicate()
