"""A deletion is confirmed only by the store that holds or held the record, and every such store is asked."""

import json
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from cloud_trainer.service import Security
from cloud_trainer.service.store import Record, Store, derive_record_key
from edge_sdk import CloudError, Recognizer
from edge_sdk.cli import main

SECRET = bytes(range(32))


@pytest.fixture
def count_records(tmp_path):
    def count(name):
        with Store(f"sqlite:///{tmp_path / name}", create=False) as store:
            return store.count_records()

    return count


def run_forget(user, *arguments):
    command = ["forget", "--user", str(user.folder), *arguments]
    return CliRunner().invoke(main, command, catch_exceptions=False)


@pytest.mark.parametrize(("other", "cause"), [(None, "has no store"), ("other.db", "never held")])
def test_a_server_restarted_without_its_store_does_not_confirm(
    enrolled_user, start_server, count_records, other, cause
):
    with start_server("users.db") as first:
        enrolled_user.personalize(first, early=True, store=True)
    with start_server(other, same_address_as=first) as cloud, pytest.raises(CloudError, match=cause):
        enrolled_user.forget(cloud)
    assert (enrolled_user.status().stored_at, count_records("users.db")) == ((first.address,), 1)
    with start_server("users.db") as moved:
        enrolled_user.forget(moved)
    assert (enrolled_user.folder.exists(), count_records("users.db")) == (False, 0)


def test_two_stores_that_had_one_address_must_both_confirm(enrolled_user, start_server, count_records):
    with start_server("a.db") as first:
        enrolled_user.personalize(first, early=True, store=True)
    with start_server("b.db", same_address_as=first) as cloud:
        enrolled_user.personalize(cloud, early=True, store=True)
        with pytest.raises(CloudError, match="never held"):
            enrolled_user.forget(cloud)
    assert (count_records("a.db"), count_records("b.db")) == (1, 0)
    with start_server("a.db", same_address_as=first) as cloud:
        enrolled_user.forget(cloud)
    assert (enrolled_user.folder.exists(), count_records("a.db")) == (False, 0)


def test_one_store_at_two_addresses_has_one_record(enrolled_user, start_server, count_records):
    with start_server("users.db") as first, start_server("users.db") as replica:
        for cloud in (first, replica):
            enrolled_user.personalize(cloud, early=True, store=True)
        assert count_records("users.db") == 1
        enrolled_user.forget(first)
    assert (enrolled_user.folder.exists(), count_records("users.db")) == (False, 0)


def test_a_wrong_port_or_a_server_without_a_store_is_not_recorded(
    enrolled_user, start_server, count_records, unreachable_cloud, cloud
):
    for wrong in (unreachable_cloud, cloud):
        with pytest.raises(CloudError):
            enrolled_user.personalize(wrong, early=True, store=True)
        assert (enrolled_user.status().stored_at, wrong.profiles) == ((), [])
    with start_server("users.db") as right:
        enrolled_user.personalize(right, early=True, store=True)
        assert enrolled_user.status().stored_at == (right.address,)
        assert run_forget(enrolled_user).exit_code == 0
    assert (enrolled_user.folder.exists(), count_records("users.db")) == (False, 0)


@pytest.mark.parametrize("arrives", [False, True])
def test_a_profile_that_got_no_answer_is_not_named_but_is_deleted(enrolled_user, start_server, count_records, arrives):
    with start_server("users.db") as cloud:
        send = cloud.personalize

        def lose_response(*arguments, **options):
            if arrives:
                send(*arguments, **options)
            raise CloudError("no answer")

        cloud.personalize = lose_response
        with pytest.raises(CloudError):
            enrolled_user.personalize(cloud, early=True, store=True)
        assert (enrolled_user.status().stored_at, count_records("users.db")) == ((), arrives)
        enrolled_user.forget(cloud)
    assert (enrolled_user.folder.exists(), count_records("users.db")) == (False, 0)


@pytest.mark.parametrize("abandon", [False, True])
def test_the_command_tries_every_recorded_server(enrolled_user, start_server, count_records, abandon):
    with start_server("b.db") as second, start_server("c.db") as third:
        with start_server("a.db") as stopped:
            for cloud in (stopped, second, third):
                enrolled_user.personalize(cloud, early=True, store=True)
        result = run_forget(enrolled_user, *["--abandon-record"] * abandon)
    assert (count_records("a.db"), count_records("b.db"), count_records("c.db")) == (1, 0, 0)
    assert (result.exit_code, enrolled_user.folder.exists()) == ((0, False) if abandon else (3, True))
    assert enrolled_user.status().stored_at == (() if abandon else (stopped.address,))
    assert len(result.stderr.splitlines()) == 1


def test_a_token_goes_only_to_the_server_that_it_was_given_for(enrolled_user, start_server, count_records, tmp_path):
    (tmp_path / "tokens").write_text(token := "t" * 32)
    with (
        start_server("a.db", security=Security(token_file=tmp_path / "tokens"), token=token) as protected,
        start_server("b.db") as other,
    ):
        for cloud in (protected, other):
            enrolled_user.personalize(cloud, early=True, store=True)
        assert "UNAUTHENTICATED" in run_forget(enrolled_user, "--server", other.address, "--token", token).stderr
        assert run_forget(enrolled_user, "--token", token).exit_code == 0
    assert (count_records("a.db"), count_records("b.db")) == (0, 0)


def test_an_app_fetches_from_each_server_and_forgets_on_all_at_once(enrolled_user, start_server, count_records):
    with start_server("a.db") as first, start_server("b.db") as second:
        sent = [enrolled_user.personalize(cloud, early=True, store=True) for cloud in (first, second)]
        assert [enrolled_user.fetch_head(cloud).neighbours for cloud in (first, second)] == [
            each.neighbours for each in sent
        ]
        enrolled_user.forget([first, second])
    assert (enrolled_user.folder.exists(), count_records("a.db"), count_records("b.db")) == (False, 0, 0)


@pytest.fixture
def write_format_1(stub_bundle, tmp_path):
    """A function that writes a user's record, and the stores that hold it, as the first release did."""

    def write(user, addresses):
        (user.folder / "voicekin-user.json").write_text('{"format": 1, "made_folder": true}')
        (user.folder / "voicekin-record.json").write_text(json.dumps({"secret": SECRET.hex(), "servers": addresses}))
        Recognizer(user.model).user(user.folder)  # migrates them

    for name in ("a.db", "b.db"):
        with Store(f"sqlite:///{tmp_path / name}") as store:
            store.put(Record(derive_record_key(SECRET), stub_bundle.space.id, stub_bundle.bank.profiles[0].to_bytes()))
        with closing(sqlite3.connect(tmp_path / name)) as database:
            database.executescript("DROP TABLE voicekin_identity; DROP TABLE voicekin_deletions")
    return write


def test_a_user_of_format_1_is_forgotten_by_the_store_that_holds_them(
    enrolled_user, start_server, count_records, write_format_1
):
    with start_server("other.db") as wrong:
        write_format_1(enrolled_user, [wrong.address])
        assert enrolled_user.status().stored_at == (wrong.address,)
        enrolled_user.personalize(wrong, early=True, store=True)
        with pytest.raises(CloudError, match="never held"):
            enrolled_user.forget(wrong)
    with start_server("a.db") as moved:
        assert enrolled_user.fetch_head(moved).neighbours
        moved.delete_record(SECRET)  # as if its answer was lost
        enrolled_user.forget(moved)
    assert (enrolled_user.folder.exists(), count_records("a.db"), count_records("other.db")) == (False, 0, 0)


def test_a_user_of_format_1_keeps_one_record_in_each_store_and_each_must_confirm(
    enrolled_user, start_server, count_records, write_format_1
):
    with start_server("a.db") as first, start_server("b.db") as second:
        write_format_1(enrolled_user, [first.address, second.address])
        enrolled_user.personalize(first, early=True, store=True)
        assert count_records("a.db") == 1
        with pytest.raises(CloudError, match=first.address):
            enrolled_user.forget(second)
        assert (count_records("a.db"), count_records("b.db")) == (1, 0)
        enrolled_user.forget(first)
    assert (enrolled_user.folder.exists(), count_records("a.db")) == (False, 0)
