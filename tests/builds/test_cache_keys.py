"""Whatever shapes the code causes a rebuild, and nothing else does."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from torch_ops._build import (
    LEVELS,
    BuildError,
    BuildRequest,
    best_level,
    build_library,
    cache,
    pytorch,
    recipe,
)
from torch_ops._build.toolchain import find_compiler


def edit_keeping_size_and_date(path, old, new):
    status = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size


def test_a_second_process_starts_no_compiler(builder, compiler, printed):
    assert printed(builder("print(answer(1), answer(2))", PYTHONHASHSEED="1")) == ["1", "2"]
    runs = compiler.runs
    assert printed(builder("print(answer(2), answer(1))", PYTHONHASHSEED="2")) == ["2", "1"]
    assert compiler.runs == runs


@pytest.mark.parametrize(
    "name", ["plain", "a b", "$HOME", "a:b", "#a", "it's", "a;b", "a&b", "é", "`a`%s"]
)
def test_an_edit_two_includes_down_is_noticed(answer, compiler, tmp_path, monkeypatch, name):
    folder = tmp_path / name
    folder.mkdir()
    monkeypatch.setenv("TORCH_OPS_CACHE_DIR", str(folder / "cache"))
    (folder / "k.cpp").write_text("#include <outer.h>\nint value() { return VALUE; }\n")
    (folder / "outer.h").write_text('#include "inner.h"\n')
    (folder / "inner.h").write_text("#define VALUE 1\n")

    def value():
        return answer("value()", "int value();", sources=[folder / "k.cpp"], include_paths=[folder])

    assert value() == 1
    edit_keeping_size_and_date(folder / "inner.h", "1", "2")
    assert value() == 2
    runs = compiler.runs
    edit_keeping_size_and_date(folder / "inner.h", "2", "1")
    assert value() == 1
    assert compiler.runs == runs


def test_an_edit_of_an_old_header_is_noticed_by_its_status(answer, tmp_path, monkeypatch):
    monkeypatch.setattr("torch_ops._build.inputs._SETTLED_NANOSECONDS", 0)
    (tmp_path / "v.h").write_text("#define VALUE 1\n")
    options = {"cflags": ["-isystem", str(tmp_path)]}
    assert answer("VALUE", "#include <v.h>", **options) == 1
    edit_keeping_size_and_date(tmp_path / "v.h", "1", "2")
    assert answer("VALUE", "#include <v.h>", **options) == 2


def test_a_new_header_earlier_on_the_path_is_noticed(answer, tmp_path):
    folders = [tmp_path / "first", tmp_path / "second"]
    for value, folder in enumerate(reversed(folders)):
        folder.mkdir()
        (folder / "v.h").write_text(f"#define VALUE {value}\n")
        assert answer("VALUE", "#include <v.h>", include_paths=folders) == value


def test_a_flag_is_part_of_the_key_and_is_not_expanded(answer):
    assert answer("sizeof(TEXT)", cflags=['-DTEXT="$HOME `id` *"']) == len("$HOME `id` *") + 1
    assert answer("sizeof(TEXT)", cflags=['-DTEXT="a;b"']) == 4


def test_cpath_is_part_of_the_key(answer, tmp_path, monkeypatch):
    monkeypatch.setenv("CPATH", "include")
    for value in (1, 2):
        (tmp_path / f"{value}/include").mkdir(parents=True)
        (tmp_path / f"{value}/include/v.h").write_text(f"#define VALUE {value}\n")
        monkeypatch.chdir(tmp_path / str(value))
        assert answer("VALUE", "#include <v.h>") == value


@pytest.mark.parametrize(
    "ldflags", [["libv.a"], ["-L.", "-lv"], ["-Wl,--whole-archive,libv.a,--no-whole-archive"]]
)
def test_a_linked_archive_is_part_of_the_key(answer, tmp_path, ldflags):
    folder = tmp_path / "it's here"
    folder.mkdir()
    for value in (1, 2):
        (folder / "v.cpp").write_text(f"int value() {{ return {value}; }}")
        subprocess.run([*find_compiler(), "-fPIC", "-c", "v.cpp"], cwd=folder, check=True)
        subprocess.run(["ar", "rcs", "libv.a", "v.o"], cwd=folder, check=True)
        assert answer("value()", "int value();", ldflags=ldflags, origin=folder) == value


def test_the_compiler_behind_a_name_is_part_of_the_key(answer, compiler):
    for value in (1, 2):
        compiler.write(flags=f"-DVALUE={value}")
        assert answer("VALUE") == value


def test_our_version_is_part_of_the_key(answer, compiler, monkeypatch):
    answer(1)
    monkeypatch.setattr(cache, "VERSION", "99.0")
    answer(1)
    assert compiler.compilations == 2


@pytest.mark.parametrize(("flags", "compilations"), [([], 1), (["-mtune=native"], 2)])
def test_the_cpu_matters_only_to_native_flags(answer, compiler, monkeypatch, flags, compilations):
    answer(1, cflags=flags)
    monkeypatch.setattr(recipe, "describe_cpu", lambda: ["another"])
    answer(1, cflags=flags)
    assert compiler.compilations == compilations


@pytest.mark.parametrize(("aten", "compilations"), [(False, 1), (True, 2)])
def test_pytorch_matters_only_to_code_that_uses_it(
    answer, compiler, monkeypatch, aten, compilations
):
    answer(1, aten=aten)
    other = pytorch.torch_build() | {"commit": "another"}
    monkeypatch.setattr(pytorch, "torch_build", lambda: other)
    answer(1, aten=aten)
    assert compiler.compilations == compilations


def test_each_level_has_its_own_entry(empty_cache):
    paths = {build_library(BuildRequest("k", {"k.cpp": ""}, level=level)) for level in LEVELS}
    assert len(paths) == len(LEVELS)


def test_the_level_can_be_capped_but_not_raised(monkeypatch):
    monkeypatch.delenv("TORCH_OPS_ISA", raising=False)
    best = best_level()
    monkeypatch.setenv("TORCH_OPS_ISA", LEVELS[0].name)
    assert best_level() == best
    monkeypatch.setenv("TORCH_OPS_ISA", LEVELS[-1].name)
    assert best_level() == LEVELS[-1]
    monkeypatch.setenv("TORCH_OPS_ISA", "mmx")
    with pytest.raises(BuildError, match="TORCH_OPS_ISA must be one of .*'mmx'"):
        best_level()


@pytest.mark.parametrize("edited", ["k.cpp", "v.h"])
def test_a_file_edited_during_its_build_is_built_again(
    answer, compiler, tmp_path, wait_until, edited
):
    (tmp_path / "v.h").write_text("#define VALUE 1\n")
    (tmp_path / "k.cpp").write_text('#include "v.h"\nint value() { return VALUE * 1; }\n')

    def value():
        return answer("value()", "int value();", sources=[tmp_path / "k.cpp"])

    compiler.hold("link")
    with ThreadPoolExecutor() as pool:
        result = pool.submit(value)
        wait_until(compiler.is_held)
        edit_keeping_size_and_date(tmp_path / edited, "1", "2")
        compiler.release()
        assert result.result() == 2
    edit_keeping_size_and_date(tmp_path / edited, "2", "1")
    assert value() == 1


def test_relative_paths_start_at_the_origin(answer, tmp_path, monkeypatch):
    for folder, name, value in (("a", "x", 1), ("b", "y", 20), ("c", "z", 300)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{name}.h").write_text(f"const int {name} = {value};\n")
    monkeypatch.chdir("/")
    options = {"include_paths": ["a"], "cflags": ["-Ib", "-include", "c/z.h"], "origin": tmp_path}
    assert answer("x + y + z", "#include <x.h>\n#include <y.h>", **options) == 321


def test_two_sources_of_one_name_both_link(answer, tmp_path):
    for name, value in (("a", 1), ("b", 20)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "k.cpp").write_text(f"int {name}() {{ return {value}; }}")
    sources = [tmp_path / "a/k.cpp", tmp_path / "b/k.cpp"]
    assert answer("a() + b()", "int a(), b();", sources=sources) == 21


@pytest.mark.parametrize("name", ["a|b.cpp", "a\nb.cpp"])
def test_a_path_that_ninja_cannot_spell_is_refused(answer, tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(ValueError, match="without a newline or '|'"):
        answer(1, sources=[tmp_path / name])


def test_a_flag_with_a_newline_is_refused(answer):
    with pytest.raises(ValueError, match="cannot hold a newline"):
        answer(1, cflags=["-DA\nbuild x: phony"])


def test_debug_builds_are_kept_apart(answer, monkeypatch):
    prelude = "#ifndef TORCH_OPS_DEBUG\n#define TORCH_OPS_DEBUG 0\n#endif"
    for setting in ("0", "1"):
        monkeypatch.setenv("TORCH_OPS_DEBUG", setting)
        assert answer("TORCH_OPS_DEBUG", prelude) == int(setting)
