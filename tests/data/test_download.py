import dataclasses
import hashlib
import io
import random
import zipfile

import pytest
import requests

from minitransformer import UserError
from minitransformer.data.download import fetch, fetch_all
from minitransformer.system.writing import claim
from tests.helpers import contents

BODY = random.Random(0).randbytes(1 << 20)
QUARTER = len(BODY) // 4
WHOLE = {"a.tgz": BODY}
# In each list of faults, the first is for the request that asks only whether the file is there.


def starts(server):
    return [start for _, start in server.requests[1:]]


@pytest.mark.parametrize("gives_length", [True, False])
def test_dropped_connections_are_resumed_as_long_as_they_get_further(server, tmp_path, gives_length):
    server.gives_length, server.faults["a.tgz"] = gives_length, [None, "drop", 503, "drop", "drop"]
    fetch_all([server.offer("a.tgz", BODY)], tmp_path)
    assert contents(tmp_path) == WHOLE
    assert starts(server) == [0, QUARTER, QUARTER, 2 * QUARTER, 3 * QUARTER]


def test_the_next_run_goes_on_and_the_third_asks_for_nothing(server, tmp_path):
    download, server.faults["a.tgz"] = server.offer("a.tgz", BODY), [None, "drop", 503, 503]
    with pytest.raises(UserError, match=f"503.*again to go on from byte {QUARTER:,}.*--from"):
        fetch_all([download], tmp_path)
    assert contents(tmp_path) == {"a.tgz.partial": BODY[:QUARTER]}
    assert download.bytes_to_come(tmp_path) == 3 * QUARTER
    server.requests.clear()
    fetch_all([download], tmp_path)
    fetch_all([download], tmp_path)
    assert contents(tmp_path) == WHOLE and starts(server) == [QUARTER]


def test_a_server_that_ignores_range(server, tmp_path):
    (tmp_path / "a.tgz.partial").write_bytes(BODY[:300_001])
    server.honours_range, server.faults["a.tgz"] = False, [None, "drop"]
    fetch_all([server.offer("a.tgz", BODY)], tmp_path)
    assert contents(tmp_path) == WHOLE and starts(server) == [300_001, QUARTER]


@pytest.mark.parametrize(
    ("name", "left", "asked"),
    [("a.tgz.partial", BODY, [len(BODY)]), ("a.tgz.partial", b"spoilt", [6, 0]), ("a.tgz", b"spoilt", [0])],
    ids=["whole but not renamed", "spoilt start", "spoilt copy"],
)
def test_what_an_earlier_run_left(server, tmp_path, name, left, asked):
    (tmp_path / name).write_bytes(left)
    fetch(server.offer("a.tgz", BODY), tmp_path)
    assert contents(tmp_path) == WHOLE and [start for _, start in server.requests] == asked


@pytest.mark.parametrize(
    ("body", "message"),
    [(BODY[::-1], "checksum"), (b"", "0 bytes"), (b"<html>", "checksum"), (BODY * 2, "larger than")],
    ids=["other bytes", "empty", "a web page", "too long"],
)
def test_a_wrong_file_is_not_kept(server, tmp_path, body, message):
    download = server.offer("a.tgz", BODY)
    server.files["a.tgz"] = body
    with pytest.raises(UserError, match=f"a.tgz.*{message}.*by hand"):
        fetch_all([download], tmp_path)
    assert contents(tmp_path) == {}


def test_md5_and_a_size_that_is_only_a_bound(server, tmp_path):
    known = {"checksum": f"md5:{hashlib.md5(BODY).hexdigest()}", "most_bytes": 10**7}
    fetch_all([dataclasses.replace(server.offer("a.tgz", BODY), **known)], tmp_path)
    assert contents(tmp_path) == WHOLE


def test_a_missing_file_is_found_before_any_is_fetched(server, tmp_path):
    downloads = [server.offer("a.tgz", b"small"), server.offer("b.tgz", BODY)]
    del server.files["b.tgz"]
    with pytest.raises(UserError, match=r"b.tgz.*404"):
        fetch_all(downloads, tmp_path)
    assert contents(tmp_path) == {}


def test_a_small_download_resumes_too(server, tmp_path):
    server.faults["a.tgz"] = ["drop"]
    assert fetch(server.offer("a.tgz", BODY), tmp_path).read_bytes() == BODY
    assert server.requests == [("a.tgz", 0), ("a.tgz", QUARTER)]


@pytest.mark.parametrize("get", [fetch, lambda download, folder: fetch_all([download], folder)])
def test_with_no_network_it_does_not_keep_trying(server, tmp_path, monkeypatch, caplog, get):
    def unreachable(*_, **__):
        raise requests.ConnectionError

    monkeypatch.setattr(requests, "get", unreachable)
    with pytest.raises(UserError, match=r"connection failed.*by hand"):
        get(server.offer("a.tgz", BODY), tmp_path)
    assert "trying again" not in caplog.text and contents(tmp_path) == {}


@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_locked_download_is_not_opened_a_second_time(server, tmp_path, monkeypatch, has_checksum):
    """Windows lets nobody read through a second handle, not even the process that holds the lock."""
    with zipfile.ZipFile(body := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", BODY)
    download, real_open = server.offer("a.zip", body.getvalue()), open

    def refusing(name, *arguments, **options):
        assert not str(name).endswith(".partial")
        return real_open(name, *arguments, **options)

    monkeypatch.setattr("io.open", refusing)
    monkeypatch.setattr("builtins.open", refusing)
    server.gives_length, server.faults["a.zip"] = False, ["drop"]
    fetch(download if has_checksum else dataclasses.replace(download, checksum=None), tmp_path)
    assert contents(tmp_path) == {"a.zip": body.getvalue()}


def test_two_processes_do_not_write_one_file(server, tmp_path):
    with (tmp_path / "a.tgz.partial").open("ab") as file:
        assert claim(file)
        with pytest.raises(UserError, match="another process"):
            fetch_all([server.offer("a.tgz", BODY)], tmp_path)
