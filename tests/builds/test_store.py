"""The cache on a disk that is damaged, full, read-only or shared with other files."""

import ctypes
import os
import subprocess

import pytest

from torch_ops._build import BuildError, BuildRequest, build_library, load_library
from torch_ops._build.store import Store

DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-200]),
    "emptied": lambda path: path.write_bytes(b""),
    "altered": lambda path: path.write_bytes(path.read_bytes().replace(b"answer", b"ansver")),
    "missing": lambda path: path.unlink(),
}


@pytest.fixture
def own_mounts():
    """A launcher whose process may mount file systems that no other process sees."""
    launcher = ["unshare", "--map-root-user", "--mount"]
    trial = ["sh", "-c", " ".join([*launcher, "mount -t tmpfs none /tmp"])]
    if subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    return launcher


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file", ["answer.so", "record.json"])
def test_a_damaged_entry_is_rebuilt(builder, compiler, empty_cache, printed, file, damage):
    assert printed(builder("print(answer(7))")) == ["7"]
    (path,) = empty_cache.rglob(file)
    DAMAGE[damage](path)
    assert printed(builder("print(answer(7), answer(7))")) == ["7", "7"]
    assert compiler.compilations == 2


def test_an_entry_cleared_just_before_loading_is_rebuilt(empty_cache):
    opened = []

    def clear_once_then_open(path):
        if not opened:
            Store(empty_cache).clear()
        opened.append(path)
        return ctypes.CDLL(path)

    load_library(BuildRequest("k", {"k.cpp": ""}), clear_once_then_open)
    assert len(opened) == 2


def test_clearing_removes_only_our_entries(answer, empty_cache):
    answer(1)
    store = Store(empty_cache)
    others = [empty_cache / "notes.txt", empty_cache / f"a-{'0' * 32}/x", store.folder / "mine/x"]
    for path in others:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    store.clear()
    assert store.entries() == []
    assert sorted(path for path in empty_cache.rglob("*") if path.is_file()) == sorted(others)


def test_past_the_limit_the_entries_unused_for_longest_go(answer, empty_cache, monkeypatch):
    for value in (1, 2, 3):
        answer(value, subject=str(value))
    store = Store(empty_cache)
    monkeypatch.setenv("TORCH_OPS_CACHE_SIZE", str(int(3.6 * store.entries()[0].size)))
    answer(1)
    answer(4, subject="4")
    assert sorted(entry.subject for entry in store.entries()) == ["1", "3", "4"]
    assert len(list(store.folder.glob("answer-*"))) == 3


def test_edits_of_one_header_keep_a_bounded_number_of_entries(
    answer, empty_cache, tmp_path, monkeypatch
):
    monkeypatch.setattr("torch_ops._build.store._ENTRIES_PER_KEY", 2)
    for value in range(4):
        (tmp_path / "v.h").write_text(f"#define VALUE {value}\n")
        assert answer("VALUE", "#include <v.h>", include_paths=[tmp_path]) == value
    assert len(Store(empty_cache).entries()) == 2


def test_a_bad_size_limit_is_reported(answer, monkeypatch):
    monkeypatch.setenv("TORCH_OPS_CACHE_SIZE", "lots")
    with pytest.raises(BuildError, match="TORCH_OPS_CACHE_SIZE must look like"):
        answer(1)


def test_no_jit_uses_the_cache_and_refuses_the_rest(answer, monkeypatch):
    answer(1)
    monkeypatch.setenv("TORCH_OPS_NO_JIT", "1")
    assert answer(1) == 1
    with pytest.raises(BuildError, match="demo::f is neither prebuilt .* TORCH_OPS_NO_JIT"):
        answer(2, subject="demo::f")


def test_without_a_cache_folder_builds_are_private_with_one_warning(builder, tmp_path):
    (tmp_path / "tmp").mkdir()
    process = builder(
        """
        import glob, warnings
        warnings.simplefilter("always")
        print(answer(1), answer(2))
        print(*(oct(os.stat(folder).st_mode) for folder in glob.glob(os.environ["TMPDIR"] + "/*")))
        """,
        TORCH_OPS_CACHE_DIR="",
        XDG_CACHE_HOME="",
        HOME=os.devnull,
        TMPDIR=str(tmp_path / "tmp"),
    )
    output, errors = process.communicate(timeout=120)
    assert output.split() == ["1", "2", "0o40700"]
    assert errors.count("Set TORCH_OPS_CACHE_DIR") == 1
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_read_only_cache_is_used(builder, compiler, own_mounts, printed):
    printed(builder("answer(1)"))
    code = """
        assert os.system('mount -o bind,ro "$TORCH_OPS_CACHE_DIR" "$TORCH_OPS_CACHE_DIR"') == 0
        assert not os.access(os.environ["TORCH_OPS_CACHE_DIR"], os.W_OK)
        print(answer(1), answer(2))
    """
    assert printed(builder(code, launcher=own_mounts)) == ["1", "2"]
    assert compiler.compilations == 2


def test_a_full_disk_publishes_nothing_and_recovers(builder, empty_cache, own_mounts, printed):
    empty_cache.mkdir()
    code = """
        from torch_ops._build.store import Store, cache_root
        assert os.system('mount -t tmpfs -o size=256k none "$TORCH_OPS_CACHE_DIR"') == 0
        for free_pages in range(64):
            (cache_root() / "filler").write_bytes(bytes((64 - free_pages) * 4096))
            try:
                print(answer(7), free_pages)
                break
            except BuildError as error:
                assert "TORCH_OPS_CACHE_DIR" in str(error), error
                assert Store(cache_root()).entries() == []
    """
    value, failures = printed(builder(code, launcher=own_mounts))
    assert value == "7"
    assert int(failures) > 3


def test_generated_files_stay_beside_the_library(empty_cache):
    library = build_library(BuildRequest("k", {"k.cpp": "// text"}))
    assert sorted(file.name for file in library.parent.iterdir()) == [
        "k.cpp",
        "k.so",
        "record.json",
    ]
