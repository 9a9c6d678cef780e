import fcntl
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from roadlake.base import locks
from roadlake.errors import InputError, MissingFileError, ServiceError, SettingsError
from roadlake.lake.storage.choose import open_storage
from roadlake.lake.storage.local import LocalStorage
from roadlake.lake.storage.s3 import TAIL_BYTES
from roadlake.settings.storage import S3Settings
from tests.support.s3 import new_bucket


@pytest.fixture
def on_s3(s3_bucket, tmp_path):
    return open_storage(f"{s3_bucket.url}/lake", tmp_path, s3_bucket.settings)


@pytest.fixture
def on_rclone(rclone_endpoint, monkeypatch, tmp_path):
    bucket = new_bucket(rclone_endpoint, monkeypatch)
    return open_storage(f"{bucket.url}/lake", tmp_path, bucket.settings)


@pytest.fixture
def on_disk(tmp_path):
    return open_storage("lake", tmp_path, S3Settings())


@pytest.fixture(params=["on_disk", "on_s3", "on_rclone"])
def storage(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("size", [0, 1, TAIL_BYTES, TAIL_BYTES + 1, 3 * TAIL_BYTES])
def test_what_is_written_reads_back_whole_and_in_parts(storage, size):
    content = np.random.default_rng(size).bytes(size)
    storage.write("a b/ü=1/file", pa.py_buffer(content))

    with storage.open("a b/ü=1/file") as file:
        assert file.size() == size
        assert file.read() == content
        for start in (0, size // 2, max(size - 3, 0)):
            file.seek(start)
            assert file.read(TAIL_BYTES) == content[start : start + TAIL_BYTES]


def test_writing_again_replaces_the_content(storage):
    storage.write("file", b"the longer one")
    storage.write("file", b"short")
    assert storage.open("file").read() == b"short"


def test_a_deleted_file_is_missing_and_can_be_deleted_again(storage):
    storage.write("a/b", b"x")
    storage.delete("a/b")
    storage.delete("a/b")
    with pytest.raises(MissingFileError, match="lake/a/b"):
        storage.open("a/b")


def test_listing_stays_inside_the_folder(storage):
    for path in ["gps/1/a", "gps/b", "gps2/c"]:
        storage.write(path, b"x")
    assert sorted(storage.list("gps")) == ["gps/1/a", "gps/b"]
    assert sorted(storage.list("")) == ["gps/1/a", "gps/b", "gps2/c"]
    assert list(storage.list("nothing")) == list(storage.list("gps/b")) == []


@pytest.mark.parametrize("path", ["../outside", "a/../../outside", "/absolute", "a//b", "a\0"])
def test_no_path_leaves_the_root(storage, path):
    for call in (storage.open, storage.delete, storage.uri, lambda p: storage.write(p, b"")):
        with pytest.raises(InputError):
            call(path)
    with pytest.raises(InputError):
        list(storage.list(path))


def test_uris_are_what_other_programs_open(on_disk, on_s3, s3_bucket, tmp_path):
    assert on_disk.uri("a/b") == str(tmp_path / "lake/a/b")
    assert on_s3.uri("a/b") == f"{s3_bucket.url}/lake/a/b"


def test_the_draft_of_a_killed_write_is_hidden_then_cleared(on_disk):
    for name in ("kept", "dropped"):
        (on_disk.root / name).mkdir(parents=True)
        (on_disk.root / name / ".file.partial").write_bytes(b"half of something")
    assert list(on_disk.list("")) == []

    on_disk.write("kept/file", b"new")
    on_disk.delete("dropped/file")

    assert sorted(path.name for path in on_disk.root.rglob("*")) == ["file", "kept"]
    assert on_disk.open("kept/file").read() == b"new"


def test_delete_spares_the_draft_of_a_living_writer(tmp_path):
    with (tmp_path / ".file.partial").open("wb") as draft:
        fcntl.flock(draft, fcntl.LOCK_EX)
        LocalStorage(tmp_path).delete("file")
    assert (tmp_path / ".file.partial").exists()


def test_pruning_folders_never_fails_a_writer(on_disk):
    def churn(name):
        for _ in range(60):
            on_disk.write(f"a/b/c/{name}", b"x")
            assert on_disk.open(f"a/b/c/{name}").read() == b"x"
            on_disk.delete(f"a/b/c/{name}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, "wxyz"))
    assert list(on_disk.root.iterdir()) == []


def test_rival_writers_of_one_path_never_show_a_mix(on_disk):
    versions = [bytes([n]) * (50_000 * n) for n in range(1, 5)]

    def rewrite(content):
        for _ in range(20):
            on_disk.write("manifest.json", content)
            assert on_disk.open("manifest.json").read() in versions

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(rewrite, versions))


def test_a_folder_that_cannot_be_made_is_a_service_error(on_disk):
    on_disk.write("taken", b"x")
    with pytest.raises(ServiceError, match=r"Cannot write .*taken/file"):
        on_disk.write("taken/file", b"x")


def test_a_file_is_never_read_as_a_mix_of_two_versions(storage):
    storage.write("file", b"a" * 2 * TAIL_BYTES)
    file = storage.open("file")
    storage.write("file", b"b" * 2 * TAIL_BYTES)
    if isinstance(storage, LocalStorage):
        assert set(file.read()) == set(b"a")
    else:
        with pytest.raises(ServiceError, match="replaced"):
            file.read()


@pytest.mark.parametrize("location", ["gs://bucket", "s3://", "s3://key:hunter2@bucket"])
def test_an_unknown_address_is_refused_without_quoting_it(location, tmp_path):
    with pytest.raises(SettingsError, match="s3://bucket/prefix") as caught:
        open_storage(location, tmp_path, S3Settings())
    assert "hunter2" not in str(caught.value)


def test_a_draft_that_a_frozen_writer_holds_is_named(on_disk, monkeypatch):
    monkeypatch.setattr(locks, "SILENCE_S", 0.1)
    on_disk.write("file", b"old")
    with (on_disk.root / ".file.partial").open("wb") as draft:
        fcntl.flock(draft, fcntl.LOCK_EX)
        with pytest.raises(ServiceError, match="A frozen process holds"):
            on_disk.write("file", b"new")

    assert on_disk.open("file").read() == b"old"


@pytest.mark.parametrize("kind", ["on_s3", "on_rclone"])
def test_many_files_are_deleted_at_once_whatever_their_names(request, kind):
    storage, paths = request.getfixturevalue(kind), ["a b/ü=1/file", "<&>", "gone already"]
    for path in ("stays", *paths[:2]):
        storage.write(path, b"x")

    assert storage.delete_at_once(paths) == set(paths)
    assert list(storage.list("")) == ["stays"]
