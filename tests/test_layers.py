"""The check of which folder of `csrc` may include which."""

from tools.layers import problems


def test_it_finds_an_upward_include_a_stray_folder_and_a_circle(tmp_path):
    for name, included in {
        "cpu/fine.h": '"ir/a.h"',
        "ir/a.h": '"ir/b.h"',
        "ir/b.h": '"ir/a.h"',
        "cuda/sideways.cpp": '"cpu/fine.h"',
        "runtime/torch.cpp": "<ATen/Parallel.h>",
        "stray/file.h": "<vector>",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"#include {included}\n")
    *misplaced, circle = problems(tmp_path)
    assert [line.split()[0] for line in misplaced] == [
        "csrc/cuda/sideways.cpp",
        "csrc/runtime/torch.cpp",
        "csrc/stray/file.h",
    ]
    assert "ir/a.h" in circle and "ir/b.h" in circle
