"""`to.fuse` on the functions and modules of public libraries, as they are."""

import copy
import importlib.util
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from library_cases import CASES, lines_of, make
from measure import geometric_mean, medians
from report import Settings, Table
from torch.utils import _pytree as pytree

import torch_ops as to

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
IMAGES = {"b": 4, "h": 256, "w": 256}
TOKENS = {"b": 4, "t": 1024, "d": 1024}
MAPS = {"b": 16, "d": 96, "h": 56, "w": 56}
TIMED = {
    "K.color.rgb_to_hsv": IMAGES,
    "K.color.rgb_to_lab": IMAGES,
    "K.filters.sobel": IMAGES,
    "K.filters.gaussian_blur2d": IMAGES,
    "K.filters.bilateral_blur": IMAGES,
    "K.losses.ssim_loss": IMAGES,
    "K.losses.focal_loss": IMAGES,
    "K.losses.inverse_depth_smoothness_loss": IMAGES,
    "KG.axis_angle_to_rotation_matrix": {"h": 512, "w": 512},
    "L.LayerNorm2d": MAPS,
    "L.EvoNorm2dS0": MAPS,
    "L.grn.GlobalResponseNorm": MAPS,
    "timm_loss.AsymmetricLossMultiLabel": {"t": 1024, "d": 4096},
    "llama.LlamaRMSNorm": TOKENS,
    "llama.apply_rotary_pos_emb": TOKENS,
    "activations.NewGELUActivation": TOKENS,
    "embeddings.apply_rotary_emb": TOKENS,
    "norms.AdaGroupNorm": MAPS,
    "V.sigmoid_focal_loss": TOKENS,
    "V.complete_box_iou": {"t": 1024, "d": 1024},
}
# What docs/fuse.md says cannot be fused.
BY_DESIGN = ("needs a tensor's values", "depends on data", "fuse median", "fuse topk", "fuse sort")


def installed_lines() -> Iterator[tuple[str, str]]:
    for library in CASES:
        if importlib.util.find_spec(library):
            yield from ((library, line) for line in lines_of(library))


def short_name(line: str) -> str:
    return line.partition(" | ")[0].partition("(")[0]


def _tensors(tree: object) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def step_of(function: Callable, arguments: tuple, module: Callable) -> Callable[[], list]:
    """A training step, which returns the outputs and the gradients."""
    parameters = list(module.parameters()) if isinstance(module, torch.nn.Module) else []
    varied = [x for x in _tensors(arguments) + parameters if x.requires_grad]
    seeds: list[torch.Tensor] = []

    def step() -> list:
        outputs = _tensors(function(*arguments))
        smooth = [y for y in outputs if y.requires_grad]
        if not seeds:
            generator = torch.Generator().manual_seed(1)
            made = (torch.randn(y.shape, generator=generator) for y in smooth)
            seeds.extend(torch.empty_like(y).copy_(seed) for y, seed in zip(smooth, made))
        gradients = torch.autograd.grad(smooth, varied, seeds, allow_unused=True) if smooth else ()
        return [*outputs, *gradients]

    return step


def _step(line: str, wrap: Callable = lambda f: f, **sizes: int) -> Callable[[], list]:
    target, arguments = make(line, **sizes)
    detached = pytree.tree_map_only(
        torch.Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), arguments
    )
    return step_of(wrap(target), detached, target)


def difference(line: str, **sizes: int) -> str | None:
    """How the fused version differs from eager PyTorch, in values, gradients or layouts."""
    found, expected = _step(line, to.fuse, **sizes)(), _step(line, **sizes)()
    if len(found) != len(expected):
        return f"it gives {len(found)} outputs and gradients, not {len(expected)}"
    scale = max(y.nan_to_num(0, 0, 0).float().norm() for y in expected if y is not None)
    for k, (got, wanted) in enumerate(zip(found, expected)):
        if wanted is None or got is None:
            got, wanted = (torch.zeros(()) if y is None else y.norm() for y in (got, wanted))
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"result {k} is {got.dtype} {got.shape}"
        error = torch.where(wanted.isfinite(), got.double() - wanted.double(), 0).norm()
        if not error <= 1e-3 * wanted.nan_to_num(0, 0, 0).double().norm() + 1e-6 * scale:
            return f"result {k} is off by {error:.2g}"
    return None


def survey(settings: Settings) -> Iterator[Table]:
    counts: dict[str, Counter] = {}
    for library, line in installed_lines():
        is_chosen = not settings.only or any(word in line for word in settings.only)
        if not is_chosen or (settings.quick and library in counts):
            continue
        try:
            # The second call takes other sizes through what the first has built.
            problem = difference(line) or difference(line, b=3, h=16, w=24, t=13)
            verdict = "wrong" if problem else "fused"
        except to.FuseError as error:
            problem = str(error)
            verdict = "refused by design" if any(r in problem for r in BY_DESIGN) else "refused"
        counts.setdefault(library, Counter())[verdict] += 1
        if problem:
            print(f"{verdict}: {short_name(line)}: {problem}", file=sys.stderr, flush=True)
    verdicts = ["fused", "refused", "refused by design", "wrong"]
    counts["all"] = sum(counts.values(), Counter())
    rows = [[name, *(str(own[verdict]) for verdict in verdicts)] for name, own in counts.items()]
    yield Table("Public functions and modules under to.fuse", ["library", *verdicts], rows)


def _timed_lines(settings: Settings) -> Iterator[tuple[str, dict[str, int]]]:
    for _, line in installed_lines():
        name = short_name(line)
        if name in TIMED and (not settings.only or any(word in name for word in settings.only)):
            yield line, {} if settings.quick else TIMED[name]


def speed(settings: Settings) -> Iterator[Table]:
    table = Table(
        "Training fused code", ["function", "eager, ms", "compiled, ms", "ours, ms", "speed-up"]
    )
    for line, sizes in _timed_lines(settings):
        if problem := difference(line, **sizes):
            raise SystemExit(f"{line}: {problem}")
        wraps = {
            "eager": lambda f: f,
            "compiled": lambda f: torch.compile(f, dynamic=False),
            "ours": to.fuse,
        }
        times = medians(
            {key: _step(line, wrap, **sizes) for key, wrap in wraps.items()}, settings.rounds
        )
        eager, compiled, ours = (1e3 * seconds for seconds in times.values())
        table.rows.append(
            [
                short_name(line).rpartition(".")[2],
                eager,
                compiled,
                ours,
                min(eager, compiled) / ours,
            ]
        )
        print(table.rows[-1], file=sys.stderr, flush=True)
    if ratios := table.column("speed-up"):
        table.summary = f"Geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}."
    yield table


def _first_call(line: str, contender: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(["TORCH_OPS_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"], folder)
        command = [sys.executable, str(Path(__file__)), line, contender]
        return float(
            subprocess.check_output(command, env=os.environ | caches, text=True).split()[-1]
        )


def costs(settings: Settings) -> Iterator[Table]:
    table = Table(
        "The first call and its backward", ["function", "compiled, s", "ours, s", "ratio"]
    )
    for line, _ in itertools.islice(_timed_lines(settings), 0, 0 if settings.quick else None, 4):
        compiled, ours = (_first_call(line, contender) for contender in ("compiled", "ours"))
        table.rows.append([short_name(line).rpartition(".")[2], compiled, ours, compiled / ours])
    if table.rows:
        table.summary = f"Median {statistics.median(table.column('ratio')):.1f}."
    yield table

    def gated(x, gate):
        return x * torch.sigmoid(gate) + 1

    x, ops = (
        torch.randn(8),
        {"formula": to.Library("benchmark_fused").formula(gated), "fused": to.fuse(gated)},
    )
    formula, fused = medians(
        {key: lambda op=op: op(x, x) for key, op in ops.items()}, settings.rounds
    ).values()
    start, sizes = time.perf_counter(), range(9, 20 if settings.quick else 1009)
    for size in sizes:
        ops["fused"](x := torch.empty(size), x)
    new_size = (time.perf_counter() - start) / len(sizes)
    columns = ["formula, µs", "fused, µs", "fused at a new size, µs"]
    yield Table("A call on 8 elements", columns, [[1e6 * formula, 1e6 * fused, 1e6 * new_size]])


def language_model(settings: Settings) -> Iterator[Table]:
    """A pretrained model, which is downloaded, with its norms, rotary and activations fused."""
    if settings.quick or not importlib.util.find_spec("transformers"):
        return
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from transformers.models.llama import modeling_llama as llama

    plain = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    fused, rotary = copy.deepcopy(plain), llama.apply_rotary_pos_emb
    for name, module in fused.named_modules():
        if isinstance(module, llama.LlamaRMSNorm) or name.endswith("act_fn"):
            to.fuse(module)
    text = (Path(__file__).parent.parent / "README.md").read_text()
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids[:, :512]

    def step(model: torch.nn.Module, rotate: Callable) -> tuple[torch.Tensor, ...]:
        with mock.patch.object(llama, "apply_rotary_pos_emb", rotate):
            result = model(tokens, labels=tokens, use_cache=False)
        return result.logits, *torch.autograd.grad(result.loss, list(model.parameters()))

    calls = {"plain": partial(step, plain, rotary), "fused": partial(step, fused, to.fuse(rotary))}
    errors = [
        float((a - b).detach().norm() / a.detach().norm())
        for a, b in zip(calls["plain"](), calls["fused"]())
    ]
    before, after = medians(calls, settings.rounds).values()
    columns = ["error of the logits", "of the worst gradient", "plain, s", "fused, s", "speed-up"]
    row: list[str | float] = [errors[0], max(errors[1:]), before, after, before / after]
    yield Table(f"A training step of {MODEL} on 512 tokens", columns, [row])


if __name__ == "__main__":
    line, contender = sys.argv[1:]
    wrap = to.fuse if contender == "ours" else torch.compile
    target, arguments = make(line, **TIMED[short_name(line)])
    start = time.perf_counter()
    step_of(wrap(target), arguments, target)()
    print(time.perf_counter() - start)
