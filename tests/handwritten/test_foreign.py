import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import Tensor

import torch_ops as to

SOURCE = Path(__file__).parent / "sources" / "foreign.cc"
FILL = """
#include <cstdint>
extern "C" int {name}(int, void** params, int*, int64_t**, const char**, void*, void*) {{
  *static_cast<float*>(params[1]) = {value};
  return 0;
}}
"""
lib = to.Library("foreign_tests")


@pytest.fixture(scope="module")
def libraries(tmp_path_factory, compile_library):
    folder = tmp_path_factory.mktemp("foreign")
    return {
        name: compile_library(SOURCE, folder / f"{name}.so", f"-D_GLIBCXX_USE_CXX11_ABI={abi}")
        for abi, name in enumerate(["old_strings", "new_strings"])
    } | {"source": SOURCE}


@pytest.fixture
def scaled_add(libraries):
    @lib.foreign(f"{libraries['old_strings']}:ScaledAdd", "[...], [...] -> [...]")
    def scaled_add(
        x, y, scale: float, factors: list[float] = (), offset: int = 0, shifted: bool = False
    ): ...

    return scaled_add


def test_several_outputs_get_their_shapes_and_dtypes_from_the_library(libraries):
    @lib.foreign(f"{libraries['old_strings']}:Summarise")
    def summarise(x) -> tuple[Tensor, Tensor]: ...

    expected = torch.tensor([2, 3, 4]), torch.tensor(24, dtype=torch.float64)
    torch.testing.assert_close(summarise(torch.ones(2, 3, 4)), expected)
    compiled = torch.compile(summarise, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(torch.ones(2, 3, 4)), expected)
    shape, total = summarise(torch.ones(2, 3, device="meta"))
    assert (shape.shape, shape.dtype, total.shape, total.is_meta) == ((2,), torch.int64, (), True)


@pytest.mark.parametrize("file", ["old_strings", "new_strings", "source"])
def test_strings_and_tables_cross_under_either_string_abi(libraries, file):
    tables = {"pairs": [[1, 2], [3]], "weights": [[1, -0.5]]}

    @lib.foreign(f"{libraries[file]}:ReadAttributes", "[] -> [6]", attributes=tables)
    def read(x, an_attribute_with_a_long_name: str, axes: list[int]): ...

    values = read(torch.tensor(0.0), "a text too long to be held in place", [7, 8])
    assert values.tolist() == [1, 1, 0, 8, 3, -0.5]


def test_the_workspace_follows_a_change_of_shape_on_every_thread(scaled_add):
    def is_right(size):
        x = torch.arange(float(size))
        return torch.equal(scaled_add(x, x, size % 3), x * (1 + size % 3))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, [1, 100_000, 0, 7, 7, 7] * 20))


def test_init_runs_once_for_each_shape_and_its_states_are_bounded(libraries, scaled_add):
    @lib.foreign(f"{libraries['old_strings']}:Census", "[] -> [2]")
    def census(x): ...

    live, initialised = census(torch.tensor(0.0))
    for _ in range(10):
        scaled_add(torch.ones(1234), torch.ones(1234), 1.0)
    assert census(torch.tensor(0.0))[1] == initialised + 1
    for size in range(1000):
        scaled_add(torch.ones(size), torch.ones(size), 1.0)
    assert census(torch.tensor(0.0))[0] <= live + 64


def test_a_nonzero_code_raises_and_the_next_call_works(libraries, scaled_add):
    @lib.foreign(
        f"{libraries['old_strings']}:Square",
        "T[...] -> T[...]",
        dtypes=[torch.int32, torch.float32],
    )
    def square(x): ...

    with pytest.raises(RuntimeError, match=r"square.*old_strings\.so.*Square .* error code 2"):
        square(torch.ones(2, dtype=torch.int32))
    assert square(torch.tensor([3.0])).item() == 9
    with pytest.raises(RuntimeError, match="ScaledAddInit returned the error code 5"):
        scaled_add(torch.ones(1), torch.ones(1), -1.0)
    assert scaled_add(torch.ones(1), torch.ones(1), 1.0).item() == 2


def test_a_missing_or_mistyped_attribute_is_named(libraries):
    define = lib.foreign(f"{libraries['old_strings']}:ScaledAdd", "[...], [...] -> [...]")

    @define
    def lacking(x, y): ...

    @define
    def mistyped(x, y, scale: int = 1): ...

    with pytest.raises(RuntimeError, match="'scale', which the operator lacks"):
        lacking(torch.ones(1), torch.ones(1))
    with pytest.raises(RuntimeError, match="'scale' as float, but the operator declares it int"):
        mistyped(torch.ones(1), torch.ones(1))


def test_missing_symbols_are_named_and_never_taken_from_libc(libraries):
    @lib.foreign(f"{libraries['old_strings']}:index", "[] -> []")
    def absent(x): ...

    @lib.foreign(f"{libraries['old_strings']}:Square")
    def uninferred(x): ...

    with pytest.raises(RuntimeError, match="exports no function index"):
        absent(torch.tensor(0.0))
    with pytest.raises(RuntimeError, match="no SquareInferShape, so the operator needs a shape"):
        uninferred(torch.tensor(0.0))


def test_a_rebuilt_library_replaces_the_old_and_leaves_subnormals_alone(tmp_path, compile_library):
    for value in (1, 2):
        (tmp_path / "fill.cc").write_text(FILL.format(name="step", value=value))
        compile_library(tmp_path / "fill.cc", tmp_path / "fill.so", "-ffast-math")

        @lib.foreign(f"{tmp_path}/fill.so:step", "[] -> []")
        def fill(x): ...

        assert fill(torch.tensor(0.0)).item() == value
    assert sys.float_info.min / 2 != 0


def test_an_undefined_symbol_is_reported_at_load(tmp_path, compile_library):
    (tmp_path / "a.cc").write_text("float lost();" + FILL.format(name="Fill", value="lost()"))
    compile_library(tmp_path / "a.cc", tmp_path / "a.so")

    @lib.foreign(f"{tmp_path}/a.so:Fill", "[] -> []")
    def broken(x): ...

    with pytest.raises(RuntimeError, match=r"undefined symbol.*lost"):
        broken(torch.tensor(0.0))


def test_a_source_may_include_the_abis_header_without_bringing_it(tmp_path):
    (tmp_path / "k.cc").write_text(
        """
        #include "custom_aot_extra.h"
        struct State : AotKernelData { float value; };
        extern "C" int stepInit(int*, int64_t**, const char**, AotExtra* extra) {
          auto* state = new State;
          state->value = extra->Attr<float>("value") + extra->Attr<std::string>("text").size();
          extra->SetKernelData(state);
          extra->SetWorkSpace({8, 0});
          return 0;
        }
        extern "C" int step(int count, void** params, int*, int64_t**, const char**, void*,
                            void* e) {
          auto* state = static_cast<State*>(static_cast<AotExtra*>(e)->KernelData());
          *static_cast<float*>(params[1]) = state->value + 10 * count;
          return 0;
        }"""
    )

    @lib.foreign(f"{tmp_path}/k.cc:step", "[] -> []")
    def step(x, value: float, text: str): ...

    assert step(torch.tensor(0.0), 0.5, "abc").item() == 43.5


@pytest.mark.parametrize(
    ("target", "options", "error", "message"),
    [
        (f"{SOURCE}", {}, ValueError, "file:Function"),
        (f"{SOURCE}:Add()", {}, ValueError, "file:Function"),
        ("nowhere.so:Add", {}, ValueError, "nowhere.so is not there"),
        (f"{SOURCE}:Add", {"device": "gpu"}, ValueError, '"cpu" or "cuda"'),
        (f"{SOURCE}:Add", {"attributes": {"k": 1}}, TypeError, "lists of lists"),
        (f"{SOURCE}:Add", {"attributes": {"x": [[1]]}}, ValueError, "both a parameter"),
        (f"{SOURCE}:Add", {}, TypeError, "no optional tensors"),
    ],
)
def test_bad_definitions_raise_at_once(target, options, error, message):
    def bad(x, y=None): ...

    with pytest.raises(error, match=message):
        lib.foreign(target, "[...], [...] -> [...]", **options)(bad)


def test_a_workspace_has_the_slack_that_mindspores_kernels_rely_on(tmp_path):
    (source := tmp_path / "slack.cc").write_text("""
        #include <cstdint>
        #include <cstring>
        #include "custom_aot_extra.h"
        extern "C" int SlackInit(int*, int64_t**, const char**, AotExtra* extra) {
          extra->SetWorkSpace({64, 64});  // in elements, where bytes are meant
          return 0;
        }
        extern "C" int Slack(int, void** params, int*, int64_t**, const char**, void*, void*) {
          memset(params[2], 0, 256);
          memset(params[3], 1, 256);
          *static_cast<float*>(params[1]) = memchr(params[2], 1, 256) != nullptr;
          return 0;
        }
    """)

    @lib.foreign(f"{source}:Slack", "[] -> []", dtypes=[torch.float32])
    def slack(x): ...

    assert slack(torch.ones(())) == 0
