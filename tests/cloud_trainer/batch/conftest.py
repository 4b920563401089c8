import json

import pytest
from click.testing import CliRunner

from cloud_trainer.batch import write_profile
from cloud_trainer.cli import main
from cloud_trainer.service.store import Record, Store
from tests.support.profiles import make_profiles


@pytest.fixture(scope="session")
def profiles():
    return make_profiles(1000)


@pytest.fixture
def profile_directory(profiles, tmp_path):
    for index, profile in enumerate(profiles[:4]):
        write_profile(tmp_path / "profiles" / f"user{index}.json", profile)
    return tmp_path / "profiles"


@pytest.fixture
def fill_store(profiles, tmp_path):
    def fill(count):
        url = f"sqlite:///{tmp_path}/users.db"
        with Store(url) as store:
            store.put(
                *(Record(i.to_bytes(32), each.space_id, each.to_bytes()) for i, each in enumerate(profiles[:count]))
            )
        return url

    return fill


@pytest.fixture
def run_command(stub_bundle_directory):
    """A function that runs `batch` on the stub bundle. The result has JSON `lines` by user, and `statuses`."""

    def run(*arguments):
        arguments = "batch", "--bundle", stub_bundle_directory, *arguments
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        result.lines = {line["user"]: line for line in map(json.loads, result.stdout.splitlines())}
        assert len(result.lines) == len(result.stdout.splitlines())
        result.statuses = {line["status"] for line in result.lines.values()}
        return result

    return run
