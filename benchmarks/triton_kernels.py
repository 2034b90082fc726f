"""Three workloads as Inductor would write them for static shapes. They compile with no GPU."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

BLOCK, WARPS = 1024, 4


@triton.jit
def swiglu(gate, up, out, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(gate + index).to(tl.float32)
    tl.store(out + index, g * tl.sigmoid(g) * tl.load(up + index).to(tl.float32))


@triton.jit
def rms_norm(x, weight, out, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    index = tl.program_id(0) * BLOCK + column
    row = tl.load(x + index).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row, 0) / BLOCK + 1e-6)
    tl.store(out + index, row * scale * tl.load(weight + column).to(tl.float32))


@triton.jit
def heat(u, kappa, out, BLOCK: tl.constexpr):
    n: tl.constexpr = 2048
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    i, j = index // n, index % n
    here = tl.load(u + index)
    above, below = tl.load(u + (i + n - 1) % n * n + j), tl.load(u + (i + 1) % n * n + j)
    left, right = tl.load(u + i * n + (j + n - 1) % n), tl.load(u + i * n + (j + 1) % n)
    laplacian = above + below + left + right - 4 * here
    tl.store(out + index, here + 0.1 * tl.load(kappa + index) * laplacian)


def compile_for_sm_90(name: str) -> tuple[bytes, int]:
    """The cubin for aligned tensors, and the elements that each thread takes."""
    kernel = globals()[name]
    signature = dict.fromkeys(kernel.arg_names, "*fp32" if name == "heat" else "*bf16")
    aligned = {(k,): [["tt.divisibility", 16]] for k in range(3)}
    source = triton.compiler.ASTSource(
        kernel, signature | {"BLOCK": "constexpr"}, {"BLOCK": BLOCK}, aligned
    )
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": WARPS})
    return compiled.asm["cubin"], BLOCK // (32 * WARPS)
