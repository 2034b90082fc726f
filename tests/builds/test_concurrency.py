"""Builds among processes and threads that race, fork, stop and die."""

import errno
import fcntl
import os
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from torch_ops._build import lock
from torch_ops._build.store import Store


def private_folders(cache):
    return list(cache.glob("*/building/*"))


def test_eight_processes_compile_once(builder, compiler, printed):
    processes = [builder("print(answer(7))") for _ in range(8)]
    assert [printed(process) for process in processes] == [["7"]] * 8
    assert compiler.compilations == 1


def test_eight_threads_compile_once_while_other_builds_go_on(answer, compiler, wait_until):
    compiler.hold()
    with ThreadPoolExecutor(8) as pool:
        results = [pool.submit(answer, 7) for _ in range(8)]
        wait_until(compiler.is_held)
        assert answer(8) == 8
        compiler.release()
        assert [result.result() for result in results] == [7] * 8
    assert compiler.compilations == 2


def test_a_slow_holder_is_waited_for(answer, compiler, wait_until, monkeypatch):
    monkeypatch.setattr(lock, "SILENCE_SECONDS", 1.5)
    compiler.hold()
    with ThreadPoolExecutor(2) as pool:
        results = [pool.submit(answer, 7) for _ in range(2)]
        wait_until(compiler.is_held)
        time.sleep(2.5)
        compiler.release()
        assert [result.result() for result in results] == [7, 7]
    assert compiler.compilations == 1


def test_a_long_build_says_what_it_is_doing(answer, compiler, monkeypatch, capsys):
    monkeypatch.setattr("torch_ops._build.ninja._PATIENCE_SECONDS", 0.0)
    answer(1, subject="demo::slow")
    assert "compiling demo::slow" in capsys.readouterr().err


@pytest.mark.parametrize("step", ["compile", "link"])
def test_a_killed_builder_leaves_nothing_in_the_way(
    builder, compiler, empty_cache, printed, wait_until, step
):
    compiler.hold(step)
    victim = builder("answer(7)")
    wait_until(compiler.is_held)
    os.killpg(victim.pid, signal.SIGKILL)
    victim.wait()
    assert len(private_folders(empty_cache)) == 1
    assert printed(builder("print(answer(7))")) == ["7"]
    assert private_folders(empty_cache) == []


@pytest.mark.parametrize("interrupt", [os.kill, os.killpg], ids=["notebook", "terminal"])
def test_ctrl_c_leaves_no_compiler_running(
    builder, compiler, empty_cache, printed, wait_until, interrupt
):
    compiler.hold()
    process = builder("""
        try:
            answer(7)
        except KeyboardInterrupt:
            print("interrupted", answer(7))
    """)
    wait_until(compiler.is_held)
    interrupt(process.pid, signal.SIGINT)
    assert printed(process) == ["interrupted", "7"]
    assert not compiler.held_run_is_alive()
    assert private_folders(empty_cache) == []


def test_a_stopped_holder_is_not_waited_for(builder, compiler, printed, wait_until):
    compiler.hold()
    holder = builder("print(answer(7))")
    wait_until(compiler.is_held)
    holder.send_signal(signal.SIGSTOP)
    impatient = "from torch_ops._build import lock; lock.SILENCE_SECONDS = 0.3; print(answer(7))"
    assert printed(builder(impatient)) == ["7"]
    holder.send_signal(signal.SIGCONT)
    compiler.release()
    assert printed(holder) == ["7"]


@pytest.mark.parametrize("parent_dies", [False, True])
def test_a_child_forked_during_a_build_does_not_keep_the_lock(
    builder, compiler, wait_until, parent_dies
):
    compiler.hold()
    parent = builder(f"""
        import threading
        from torch_ops._build import lock
        lock.SILENCE_SECONDS = 1e6
        threading.Thread(target=answer, args=[7]).start()
        while not os.path.exists({str(compiler.folder / "pid")!r}):
            time.sleep(0.01)
        if os.fork() == 0:
            print("forked", flush=True)
            print(answer(7), flush=True)
            os._exit(0)
    """)
    assert parent.stdout.readline() == "forked\n"
    if parent_dies:
        parent.kill()
    compiler.release()
    assert parent.communicate(timeout=120)[0] == "7\n"


def test_builds_work_without_flock(answer, monkeypatch, empty_cache):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, [7] * 4)) == [7] * 4
    assert private_folders(empty_cache) == []


@pytest.mark.parametrize(
    "clear", [lambda folder: Store(folder).clear(), shutil.rmtree], ids=["clear", "rm"]
)
def test_clearing_the_cache_does_not_break_a_build(
    answer, compiler, empty_cache, wait_until, clear
):
    compiler.hold()
    with ThreadPoolExecutor() as pool:
        result = pool.submit(answer, 7)
        wait_until(compiler.is_held)
        clear(empty_cache)
        compiler.release()
        assert result.result() == 7


@pytest.mark.slow
def test_a_hundred_kills_among_eight_processes(builder, empty_cache, printed):
    # Every process wants the same few new libraries, so the kills land on holders and waiters.
    work = """
        while True:
            value = int(time.time() * 2) % 100_000
            assert answer(value) == value
            print(value, flush=True)
            time.sleep(0.02)
    """
    chance = random.Random(0)
    processes = [builder(work) for _ in range(8)]
    values = set()
    for _ in range(100):
        time.sleep(chance.uniform(0, 0.6))
        victim = processes.pop(chance.randrange(8))
        chance.choice([os.kill, os.killpg])(victim.pid, signal.SIGKILL)
        output, errors = victim.communicate(timeout=60)
        assert victim.returncode == -signal.SIGKILL, errors
        values.update(output.split("\n")[:-1])
        processes.append(builder(work))
    for process in processes:
        assert process.stdout.readline(), process.stderr.read()
        process.kill()
        process.wait()
    assert len(values) > 10
    expected = [*sorted(values), "-1"]
    assert printed(builder(f"print(*map(answer, {expected}))")) == expected
    time.sleep(2)  # for the compilers of the last victims to finish writing
    assert printed(builder("print(answer(-2))")) == ["-2"]
    assert private_folders(empty_cache) == []
