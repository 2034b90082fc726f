"""How a library's files are found and built, and what is said when they are wrong."""

import inspect
import warnings

import pytest
import torch

import torch_ops as to

HEAD = "#include <torch_ops/kernel.h>\nusing torch_ops::View;\n"
SCALARS = "View<const float, 0> x, View<float, 0> y"
ONE = torch.tensor(1.0)


def define(lib, name="step", **options):
    @lib.kernel("[] -> []", name=name, **options)
    def step(x): ...

    return step


def library_of(folder, files, **options):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    sources = [folder / name for name in files if not name.endswith(".h")]
    return to.Library("sources", sources=sources, **options)


def test_helpers_in_files_of_the_same_name_are_linked(tmp_path):
    files = {
        "a/k.cpp": "static int n = 2; float two() { return n; }",
        "b/k.cpp": "static int n = 3; float three() { return n; }",
        "main.cpp": f"{HEAD}float two(); float three(); static int n = 7;\n"
        f"void step({SCALARS}) {{ y() = two() * three() * n; }}",
    }
    assert define(library_of(tmp_path, files))(ONE) == 42


def test_flags_include_paths_and_libraries_reach_the_build(tmp_path, compile_library, capfd):
    (tmp_path / "five.cpp").write_text("float five() { return 5; }")
    compile_library(tmp_path / "five.cpp", tmp_path / "libfive.so")
    files = {
        "include/step.h": f"{HEAD}float five(); void step({SCALARS}) {{ y() = five() * FACTOR; }}",
        "main.cpp": "#include <step.h>",
    }
    lib = library_of(
        tmp_path,
        files,
        extra_cflags=["-DFACTOR=3"],
        extra_include_paths=[tmp_path / "include"],
        extra_ldflags=[f"-L{tmp_path}", "-lfive", f"-Wl,-rpath,{tmp_path}"],
        verbose=True,
    )
    assert define(lib)(ONE) == 15
    assert "-DFACTOR=3" in "".join(capfd.readouterr())


def test_defining_again_sees_changes_that_only_the_compiler_knows_of(tmp_path):
    code = f"#include <value.h>\n{HEAD}void step({SCALARS}) {{ y() = kValue; }}"
    lib = to.Library("redefined", code=code, extra_cflags=["-isystem", str(tmp_path)])
    hashes = []
    for value in (1, 2, 2, 1):
        (tmp_path / "value.h").write_text(f"constexpr int kValue = {value};")
        assert define(lib)(ONE) == value
        hashes.append(lib.step._definition.hash)
    assert hashes[2:] == [hashes[1], hashes[0]]


@pytest.mark.parametrize("edited", ["k.cpp", "factor.h", "system/base.h"])
def test_an_edit_moves_every_dtype_and_the_backward_to_the_new_code(tmp_path, edited):
    files = {
        "system/base.h": "constexpr int kBase = 1;",
        "factor.h": "constexpr int kFactor = 1;",
        "k.cpp": f'{HEAD}#include <base.h>\n#include "factor.h"\ntemplate <class T> '
        "void step(View<const T, 0> x, View<T, 0> y) { y() = x() * kBase * kFactor * 1; }",
    }
    lib = library_of(tmp_path, files, extra_cflags=["-isystem", str(tmp_path / "system")])
    step = define(lib, name="edited")
    step.register_backward(lib.kernel("[] -> []", function="step", name="pull")(lambda grad_out: 0))
    x = ONE.clone().requires_grad_()
    compiled = torch.compile(lambda x: step(x), backend="aot_eager")
    assert (compiled(x), torch.autograd.grad(step(x), x)[0]) == (1, 1)

    (tmp_path / edited).write_text(files[edited].replace("1;", "2;"))
    with pytest.warns(RuntimeWarning, match=f"{edited} changed.*sources::edited"):
        assert compiled(x.double()) == 2
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        assert (compiled(x), torch.autograd.grad(step(x), x)[0]) == (2, 2)


def test_a_factory_of_kernels_warns_unless_it_names_them_or_follows_an_edit(tmp_path):
    def make(number, name=None):
        text = f"{HEAD}void step({SCALARS}) {{ y() = NUMBER; }}"
        lib = to.Library("factory", code=text, extra_cflags=[f"-DNUMBER={number}"])
        return define(lib, name)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        two, three = make(2, name="two"), make(3, name="three")
        for text in ("void step() {}", "void step(int) {}"):
            (tmp_path / "k.cpp").write_text(text)
            define(to.Library("factory_of_files", sources=tmp_path / "k.cpp"), None)
        make(2)
    assert (two(ONE), three(ONE)) == (2, 3)
    with pytest.warns(UserWarning, match="name="):
        make(3)


TWO = f"{HEAD}float two();\nvoid step({SCALARS}) {{ y() = two(); }}"
EXTERN_TWO = TWO.replace("float two", 'extern "C" float two')


@pytest.mark.parametrize(
    "files",
    [
        {"K.CPP": TWO, "TWO.CC": "float two() { return 2; }"},
        {"k.cpp": EXTERN_TWO, "two.c": "float two(void) { int new = 2; return new; }"},
        {"k.cpp": TWO, "two.c": "float two(void) { return 2; }"},
        {"k.cpp": EXTERN_TWO, "two.c": 'extern "C" float two() { return 2; }'},
    ],
    ids=["capitals", "c", "c_called_as_cxx", "cxx_named_c"],
)
def test_each_source_is_compiled_in_its_language(tmp_path, files):
    lib = library_of(tmp_path, files, extra_cflags=["-std=c++17", "-Werror"])
    assert define(lib)(ONE) == 2


def test_a_foreign_kernel_may_be_c(tmp_path):
    (tmp_path / "two.c").write_text(
        "int Two(int n, void** params) { float* out = params[1]; *out = 2; return 0; }"
    )
    lib = to.Library("foreign_c")
    assert lib.foreign(f"{tmp_path}/two.c:Two", "[] -> []", name="two")(lambda x: ...)(ONE) == 2


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
@pytest.mark.parametrize("file", ["k.cpp", "two.cpp", "two.h"])
def test_a_file_in_utf16_is_named(tmp_path, file, encoding):
    files = {"k.cpp": f'#include "two.h"\n{TWO}', "two.cpp": "int n;", "two.h": "float two();"}
    lib = library_of(tmp_path, files)
    (tmp_path / file).write_text(files[file], encoding=encoding)
    with pytest.raises(to.BuildError, match=f"{file} is UTF-16"):
        define(lib)(ONE)


def test_a_function_that_a_macro_defines_is_found(tmp_path):
    files = {
        "other.cpp": '// void step(int) {}\nconst char* text = "step() {";',
        "main.cpp": f"{HEAD}#define FILL(name) void name({SCALARS}) {{ y() = 4; }}\nFILL(step)",
    }
    assert define(library_of(tmp_path, files))(ONE) == 4


def test_two_versions_of_a_kernel_keep_their_own_code_and_statics():
    code = HEAD + "template <class T> void step(View<const T, 0>, View<T, 0> y) "
    code += "{ static T count = 0; y() = count += %d; }"
    ones, tens = (define(to.Library(f"version_{n}", code=code % n)) for n in (1, 10))
    assert [ones(ONE), tens(ONE), ones(ONE), tens(ONE)] == [1, 10, 2, 20]


def test_odd_text_in_code_changes_no_generated_logic():
    code = f'{HEAD}void step({SCALARS}) {{ y() = sizeof("*/ {{{{ x }}}} %s"); }} // \\'
    assert define(to.Library("odd_text", code=code))(ONE) == 14


def test_a_syntax_error_is_at_the_users_line_and_its_correction_works(tmp_path):
    text = f"{HEAD}void step({SCALARS}) {{\n  y() = 6\n}}"
    step = define(library_of(tmp_path, {"k.cpp": text}))
    with pytest.raises(to.BuildError, match=r"k\.cpp:4:\d+: error"):
        step(ONE)
    (tmp_path / "k.cpp").write_text(text.replace("6", "6;"))
    assert step(ONE) == 6


def test_an_error_in_code_is_at_its_line_of_the_python_file():
    line = inspect.currentframe().f_lineno + 4
    lib = to.Library(
        "inline_error",
        code="""
        void step(torch_ops::View<const float, 0> x, torch_ops::View<float, 0> y) { y() = nope; }
        """,
    )
    with pytest.raises(to.BuildError, match=rf"test_kernel_sources\.py:{line}:\d+: error.*nope"):
        define(lib)(ONE)


@pytest.mark.parametrize(
    "parameters",
    [
        "View<const float, 1> x, View<float, 0> y",
        "View<float, 0> x, View<float, 0> y",
        "View<const float, 0> x",
    ],
    ids=["rank", "constness", "count"],
)
def test_a_signature_at_odds_with_the_shapes_is_at_the_users_line(tmp_path, parameters):
    step = define(library_of(tmp_path, {"k.cpp": f"{HEAD}\nvoid step({parameters}) {{}}"}))
    with pytest.raises(to.BuildError) as error:
        step(ONE)
    errors = [line for line in str(error.value).splitlines() if "error: " in line]
    assert all("k.cpp:4:" in line for line in errors)
    assert "step(View<const float, 0> x, View<float, 0> out)" in errors[0]


def test_a_float_attribute_is_never_truncated_silently():
    code = f"{HEAD}void scale(View<const float, 0> x, int64_t by, View<float, 0> y) {{}}"

    @to.Library("truncating", code=code).kernel("[] -> []")
    def scale(x, by: float): ...

    with pytest.raises(to.BuildError, match="by is a float attribute"):
        scale(ONE, 0.7)


@pytest.mark.parametrize(
    ("parameter", "fitting", "too_large"),
    [
        ("int", [-(2**31), 2**31 - 1], [2**31, -(2**31) - 1, 2**32 + 1]),
        ("const uint8_t&", [0, 255], [-1, 256]),
        ("std::optional<unsigned>", [2**32 - 1], [-1, 2**32]),
        ("long long", [-(2**63), 2**63 - 1], []),
        ("Integer", [-(2**63), 2**63 - 1], []),
    ],
)
def test_an_int_attribute_is_never_cut_silently(parameter, fitting, too_large):
    template = "template <class Integer> " * (parameter == "Integer")
    value = "*seed" if "optional" in parameter else "seed"
    code = f"{HEAD}{template}auto echo({parameter} seed, View<int64_t, 0> y) {{ y() = {value}; }}"

    @to.Library("cutting", code=code).kernel(" -> int64[]", name="echo")
    def echo(seed: int): ...

    assert [echo(seed).item() for seed in fitting] == fitting
    for seed in too_large:
        with pytest.raises(RuntimeError, match=f"'seed' is {seed}, but .* Make it an int64_t"):
            echo(seed)


def test_a_returned_status_is_never_dropped_silently():
    with pytest.raises(to.BuildError, match="the result would be lost"):
        define(to.Library("status", code=f"{HEAD}int step({SCALARS}) {{ return 1; }}"))(ONE)


def test_an_undefined_symbol_is_a_build_error():
    code = f"{HEAD}float lost(); void step({SCALARS}) {{ y() = lost(); }}"
    with pytest.raises(to.BuildError, match="lost"):
        define(to.Library("undefined", code=code))(ONE)


def test_a_missing_function_names_the_files_searched(tmp_path):
    with pytest.raises(to.BuildError, match=r"defines step\(\.\.\.\).*k\.cpp"):
        define(library_of(tmp_path, {"k.cpp": "void stop() {}"}))(ONE)


# The preprocessor makes the name `step`, which no search of the text can find.
PASTED = "#define KERNEL(a, b, n) void a##b(" + SCALARS + ") { y() = n; }\n"


def test_defined_in_names_the_source_that_a_search_cannot_find(tmp_path):
    lib = library_of(tmp_path, {"k.cpp": f"{HEAD}{PASTED}KERNEL(st, ep, 4)"})
    with pytest.raises(to.BuildError, match="found none"):
        define(lib)(ONE)
    assert define(lib, "placed", defined_in={"cpu": tmp_path / "k.cpp"})(ONE) == 4


def test_defined_in_overrules_the_guess_of_a_device():
    code = f"{HEAD}using cudaStream_t = void*;\n{PASTED}KERNEL(st, ep, 5)"
    assert define(to.Library("placed", code=code), defined_in={"cpu": "code"})(ONE) == 5
    with pytest.raises(to.BuildError, match="no kernel for cpu .* only for cuda"):
        define(to.Library("misplaced", code=code), defined_in={"cuda": "code"})(ONE)


def test_another_source_in_defined_in_is_another_definition(tmp_path):
    files = {f"k{n}.cpp": f"{HEAD}static void step({SCALARS}) {{ y() = {n}; }}" for n in (1, 2)}
    lib = library_of(tmp_path, files)
    assert [define(lib, defined_in={"cpu": tmp_path / name})(ONE) for name in files] == [1, 2]


def test_bad_definitions_raise_at_once():
    lib = to.Library("bad_kernels", code="void step() {}")
    with pytest.raises(TypeError, match="needs a shape string"):
        lib.kernel(lambda x: x)
    with pytest.raises(ValueError, match=r"must be a C\+\+ name"):
        define(lib, function="step(); //")
    for defined_in in ("k.cpp", {}, {"gpu": "code"}):
        with pytest.raises(ValueError, match='defined_in= gives the source for "cpu"'):
            define(lib, defined_in=defined_in)
    with pytest.raises(ValueError, match="names 'k.cpp', but .* sources are \"code\""):
        define(lib, defined_in={"cpu": "k.cpp"})
    with pytest.raises(ValueError, match="sources= or code="):
        define(to.Library("no_code"))
    with pytest.raises(ValueError, match=r"nowhere\.cpp, which is missing"):
        define(to.Library("no_file", sources=["nowhere.cpp"]))
