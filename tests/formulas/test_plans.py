"""Each pass saves work that the interpreter can count. Without the pass, its test here fails.

The counts are of elements: a vector's load is one for each lane, and `scattered` are the accesses
whose lanes are not neighbours. `launches` are passes over memory, and `merges` the writes that
other threads may make too.
"""

import pytest
import torch

import torch_ops as to
from tests.formulas.interpreted import program_of
from tests.formulas.plans import counts, lib

on_both = pytest.mark.parametrize("device", ["cpu", "cuda"])


def copy(x):
    return lambda i: x[i]


def softmax(x):
    n = x.shape[1]
    top = lambda i: to.amax(n, lambda k: x[i, k])
    total = lambda i: to.sum(n, lambda k: to.exp(x[i, k] - top(i)))
    return lambda i, j: to.exp(x[i, j] - top(i)) / total(i)


def rms_norm(x, weight):
    scale = lambda i: to.rsqrt(to.sum(x.shape[1], lambda k: x[i, k] ** 2))
    return lambda i, j: x[i, j] * scale(i) * weight[j]


def blur(u):
    return lambda i, j: u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]


def product(a, b):
    return lambda i, j: to.sum(a.shape[1], lambda k: a[i, k] * b[k, j])


def softmax_counts(m, n, **options):
    return counts(softmax, "[m, n] -> [m, n]", [(m, n)], m=m, n=n, **options)


def norm_gradient_counts(m, n, **options):
    inputs = [(m, n), (n,)]
    return counts(rms_norm, "[m, n], [n] -> [m, n]", inputs, backward=True, m=m, n=n, **options)


def blur_counts(h=8, w=12, **options):
    return counts(blur, "[h, w] -> [h, w]", [(h, w)], h=h, w=w, **options)


def product_counts(**options):
    return counts(
        product, "[m, k], [k, n] -> [m, n]", [(8, 20), (20, 12)], m=8, k=20, n=12, **options
    )


def exponential_cost():
    def exponential(x):
        return lambda i: to.exp(x[i])

    return counts(exponential, "[n] -> [n]", [(1,)], n=1)["instructions"]


# Before there are loops


def test_a_column_of_its_own_needs_no_transposed_copy():
    def outer(x, y):
        return lambda i, j: y[i] * x[j, 0]

    assert counts(outer, "[n, 1], [m] -> [m, n]", [(9, 1), (7,)], n=9, m=7)["allocated"] == 0


def test_a_short_loop_is_written_out_and_its_table_folded():
    def filtered(x):
        weights = to.table([0.25, 0.5, 0.25])
        return lambda i: to.sum(3, lambda k: weights[k] * x[i + k])

    assert counts(filtered, "[n] -> [n - 2]", [(12,)], n=12)["loads"] == 3 * 10


def test_a_cheap_stage_takes_no_memory():
    def doubled(x):
        twice = to.stage(x.shape, lambda i: 2 * x[i])
        return lambda i: twice[i] + twice[i + 1]

    assert counts(doubled, "[n] -> [n - 1]", [(12,)], n=12)["allocated"] == 0


@on_both
def test_a_sum_that_a_loop_ignores_is_computed_once(device):
    def centred(x):
        return lambda i, j: x[i, j] - to.sum(x.shape[0], lambda k: x[k, j])

    assert counts(centred, "[m, n] -> [m, n]", [(9, 9)], device, m=9, n=9)["loads"] <= 3 * 81


@on_both
def test_the_gradient_of_a_stencil_writes_each_element_once(device):
    found = blur_counts(device=device, backward=True, boundary="zeros")
    assert (found["writes"], found["merges"], found["filled"]) == (8 * 12, 0, 0)


def test_the_gradients_of_a_value_and_of_its_transpose_share_a_pass():
    def mixed(x):
        return (lambda i, j: 2 * x[i, j]), (lambda j, i: 3 * x[i, j])

    found = counts(mixed, "[m, n] -> [m, n], [n, m]", [(5, 7)], backward=True, m=5, n=7)
    assert (found["launches"], found["writes"]) == (1, 35)


def histogram(x, bins):
    return to.scatter_add(x.shape, x.shape, lambda k: (bins[k], x[k]))


@on_both
def test_a_scatter_into_an_output_is_cleared_and_not_copied(device):
    inputs = [(9,), torch.arange(9) // 2]
    found = counts(histogram, "[n], int64[n] -> [n]", inputs, device, n=9)
    assert (found["allocated"], found["filled"]) == (0, 9)


def test_a_cube_is_two_multiplications():
    def cubed(x):
        return lambda i: x[i] ** 3

    assert counts(cubed, "[n] -> [n]", [(9,)], n=9)["instructions"] == 2 * 9


# Passes of both targets


@on_both
def test_outputs_over_the_same_loops_share_their_loads(device):
    def both(x):
        return (lambda i: x[i] + 1), (lambda i: x[i] * 3)

    found = counts(both, "[n] -> [n], [n]", [(12,)], device, n=12)
    assert (found["launches"], found["loads"]) == (1, 12)


@on_both
def test_a_sum_is_written_once_and_not_cleared(device):
    found = product_counts(device=device)
    assert (found["writes"], found["filled"]) == (8 * 12, 0)


@on_both
def test_a_second_pass_over_a_buffer_is_no_race(device):
    def sampled(x):
        return (lambda i: 2 * x[i]), (lambda i: 3 * x[5 * i])

    found = counts(sampled, "[n] -> [n], [n // 5]", [(30,)], device, backward=True, n=30)
    assert (found["writes"], found["merges"]) == (30 + 6, 0)


@on_both
def test_a_finished_temporary_gives_its_memory_to_the_next(device):
    def smoothed(x):
        for _ in range(6):
            x = to.stage(x.shape, lambda i, x=x: to.sin(x[i - 1] + x[i + 1]), boundary="zeros")
        return lambda i: x[i - 1] + x[i + 1]

    found = counts(smoothed, "[n] -> [n]", [(12,)], device, boundary="zeros", n=12)
    assert found["allocated"] == 2 * 12


# The CPU


def test_a_costly_value_of_the_inner_loop_is_computed_for_one_row_only():
    def scaled(x, w):
        return lambda t, k: x[t, k] * to.exp(w[k])

    def by_row(x, gain):
        return x * gain[:, None]

    found = counts(scaled, "[m, n], [n] -> [m, n]", [(20, 7), (7,)], m=20, n=7)
    assert found["instructions"] == 7 * exponential_cost() + 20 * 7
    assert (found["allocated"], found["tasks"] > 20) == (7, True)  # threads still share the rows


def test_the_distances_between_pairs_are_kept_a_row_at_a_time():
    def nearest(x, y):
        distance = lambda i, j: to.sum(x.shape[1], lambda k: (x[i, k] - y[j, k]) ** 2)
        return lambda i: to.amin(y.shape[0], lambda j: distance(i, j))

    def loads(d):
        inputs = [(9, d), (40, d)]
        found = counts(nearest, "[m, d], [n, d] -> [m]", inputs, backward=True, m=9, n=40, d=d)
        assert found["allocated"] < 9 * 40 + 2 * 40 * d
        return found["loads"]

    # Once for the distances and once for the gradients, however often a distance is needed.
    assert loads(6) - loads(5) < 4.5 * 9 * 40


def test_vectors_run_along_the_rows_even_when_the_sum_does_not():
    def column_sums(x):
        return lambda j: to.sum(x.shape[0], lambda i: x[i, j])

    found = counts(column_sums, "[m, n] -> [n]", [(9, 7)], m=9, n=7)
    assert (found["contiguous"] >= 63, found["scattered"]) == (True, 0)


def scores(cache, query, k: int):
    return lambda i, j: to.sum(cache.shape[1], lambda c: to.abs(query[i, c] - cache[j, c]))


@pytest.mark.parametrize("k", [5, 40, 45])
def test_only_the_rows_that_are_read_are_transposed(k):
    inputs = [(40, 6), (8, 6)]
    found = counts(
        scores, "[n, d], [m, d] -> [m, k]", inputs, boundary="zeros", n=40, m=8, d=6, k=k
    )
    assert found["allocated"] == found["scattered"] == min(k, 40) * 6


def test_phases_that_pass_rows_share_a_task_and_a_row_of_memory():
    few, many = softmax_counts(2, 9), softmax_counts(20, 9)
    assert many["tasks"] - few["tasks"] == 20 - 2
    assert many["allocated"] == few["allocated"]


def test_phases_that_pass_columns_share_a_tile():
    def down_columns(x):
        total = lambda j: to.sum(x.shape[0], lambda k: to.exp(x[k, j]))
        return lambda i, j: to.exp(x[i, j]) / total(j)

    def plan(n):
        return counts(down_columns, "[m, n] -> [m, n]", [(5, n)], m=5, n=n)

    assert plan(7)["launches"] == 1
    assert plan(7)["allocated"] == plan(20)["allocated"]


def test_threads_divide_a_single_loop():
    assert counts(copy, "[n] -> [n]", [(12,)], n=12)["tasks"] > 1


def test_a_softmax_takes_each_exponential_once():
    assert softmax_counts(4, 50)["instructions"] < 4 * 50 * 2 * exponential_cost()


def test_a_halved_index_needs_no_gather():
    def repeated(x):
        return lambda i: x[i // 2]

    assert counts(repeated, "[n] -> [2 * n]", [(12,)], n=12)["loads"] == 12


def test_the_rows_of_a_product_share_their_loads():
    found = product_counts()
    assert found["registers"] > 1
    assert found["loads"] <= 8 * 20 * 12 * 1.25


def test_what_the_hardware_cannot_foresee_is_prefetched():
    def looked_up(table, ids):
        return lambda i, k: table[ids[i], k]

    inputs = [(5, 7), torch.arange(9) % 5]
    assert (
        counts(looked_up, "[v, d], int64[m] -> [m, d]", inputs, v=5, d=7, m=9)["prefetches"] == 63
    )
    assert blur_counts(boundary="zeros")["prefetches"] == 2 * 8 * 12
    assert softmax_counts(4, 9)["prefetches"] == 2 * 4 * 9
    assert counts(copy, "[n] -> [n]", [(12,)], n=12)["prefetches"] == 0


def test_only_the_gradient_of_a_weight_is_shared_and_cleared():
    found = norm_gradient_counts(6, 9)
    assert (found["launches"], found["merges"], found["filled"]) == (1, 6 * 9, 9)
    assert blur_counts(backward=True, boundary="circular")["merges"] == 0


def test_a_stencil_has_an_interior():
    assert blur_counts(boundary="zeros")["interior"] == (8 - 2) * (12 - 2)


def test_a_sum_that_all_lanes_share_has_lanes_of_its_own():
    def nested(x):
        inner = lambda i, j: to.sum(j + 1, lambda k: x[k] * (k - i))
        return lambda i: to.sum(i + 1, lambda j: to.sin(inner(i, j)))

    found = counts(nested, "[n] -> [n]", [(9,)], n=9)
    assert found["contiguous"] == found["loads"]


# CUDA


def test_the_gradient_of_a_running_sum_needs_no_atomics():
    def running(x):
        return lambda i: to.sum(i + 1, lambda k: x[k])

    assert counts(running, "[n] -> [n]", [(9,)], "cuda", backward=True, n=9)["merges"] == 0


def test_only_the_edges_of_a_reflected_stencil_need_atomics():
    found = blur_counts(24, device="cuda", backward=True, boundary="reflect")
    assert found["merges"] == 2 * (24 + 12)
    assert found["skipped"] > 0


def cuda_tree(function, shapes):
    program = program_of(lib.formula(shapes)(function), function)
    return str(program.trees(True, False, [])[-1][1])


def test_many_atomic_additions_may_go_to_float64_totals():
    assert "(sharing out)" in cuda_tree(histogram, "[n], int64[n] -> [n]")


def test_a_check_under_bounds_from_data_is_left_to_the_device():
    def ragged(x, starts):
        return lambda i: to.sum(to.range(starts[i], starts[i + 1]), lambda k: x[k])

    assert "on the host" not in cuda_tree(ragged, "[n], int64[r] -> [r - 1]")


def test_a_team_takes_a_row_through_a_whole_softmax():
    found = softmax_counts(4, 9, device="cuda")
    assert (found["launches"] <= 2, found["scattered"]) == (True, 0)
    assert norm_gradient_counts(6, 9, device="cuda")["launches"] <= 3


def test_lengths_that_packs_divide_take_them_and_keep_a_row_in_registers():
    assert blur_counts(device="cuda", boundary="zeros")["packed"] == 1
    assert softmax_counts(4, 9, device="cuda")["packed"] == 0
    found = softmax_counts(4, 12, device="cuda")
    assert (found["kept_rows"], found["writes"]) == (1, 4 * 12)


def test_a_thread_takes_several_points_of_a_stencil():
    assert blur_counts(8, 11, device="cuda", boundary="zeros")["tasks"] <= 8 * 12 // 4


def test_axes_that_are_always_walked_together_become_one():
    def scaled(x, gain):
        return x * gain[:, None, None]

    def by_row(x, gain):
        return x * gain[:, None]

    found = counts(scaled, "[c, h, w], [c] -> [c, h, w]", [(2, 8, 3), (2,)], c=2, h=8, w=3)
    flat = counts(by_row, "[c, n], [c] -> [c, n]", [(2, 24), (2,)], c=2, n=24)
    assert found == flat


def test_an_output_that_is_written_in_blocks_is_not_cleared_first():
    def centred(x):
        groups = x.view(8, -1)
        return (groups - groups.mean(1, keepdim=True)).view(x.shape)

    op = lib.formula("[8 * q, n] -> [8 * q, n]")(centred)
    assert "fill out" not in to.explain(op)


def test_each_side_of_a_seam_has_an_interior():
    def swapped(x):
        return torch.cat([-x[x.shape[0] // 2 :], x[: x.shape[0] // 2]])

    found, whole = (counts(f, "[n] -> [n]", [(64,)], n=64) for f in (swapped, copy))
    assert found["interior"] == whole["interior"] > 0
