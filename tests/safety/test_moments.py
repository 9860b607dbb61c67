"""Each command is stopped, in each way, at seeded moments."""

import random
import signal
import time
from itertools import pairwise

import pytest
from guarded import COMMANDS, RECOVER
from support import wait_until

pytestmark = pytest.mark.end_to_end

ENDINGS = ("interrupt", "kill", "terminate", "kill with the watchdog", "interrupt often", "kill all")


def changes(guarded, process):
    """Yields, at each write to the library, whether it now holds a patch."""
    last = guarded.original
    while process.poll() is None:
        if (now := guarded.library.read_bytes()) != last:
            yield (last := now) != guarded.original
        time.sleep(0.005)


def rehearse(guarded, arguments):
    """The length of a run, and of each stretch with one patch."""
    start = time.monotonic()
    with guarded.start(arguments) as process:
        times = [(time.monotonic(), is_patched) for is_patched in changes(guarded, process)]
        assert process.returncode == (arguments[0] == "run"), process.communicate()[0]
    stretches = [end - begin for (begin, is_patched), (end, _) in pairwise(times) if is_patched]
    return time.monotonic() - start, stretches


def stop_at(guarded, arguments, ending, patches, delay, is_cached):
    """After so many patches and then the delay. Returns whether the tree was patched at that moment."""
    for notebook in guarded.root.glob(".kbisect/bisect-*"):
        notebook.unlink()
    with guarded.start(arguments, UNCACHED="" if is_cached else "1") as process:
        list(zip(range(patches), filter(None, changes(guarded, process)), strict=False))
        time.sleep(delay)
        process.send_signal(signal.SIGSTOP)
        was_patched = guarded.library.read_bytes() != guarded.original
        if ending in ("kill with the watchdog", "kill all"):
            guarded.kill_with_the_watchdog(process)
            while ending == "kill all" and (left := guarded.processes()):
                guarded.kill(left)
        else:
            number = {"kill": signal.SIGKILL, "terminate": signal.SIGTERM}.get(ending, signal.SIGINT)
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
            while ending == "interrupt often" and process.poll() is None:
                process.send_signal(signal.SIGINT)
                time.sleep(0.003)
            said = process.communicate()[0]
            if was_patched and ending in ("interrupt", "terminate"):
                assert (process.returncode, "Traceback" in said) == (130, False), said
            if not was_patched or ending in ("kill", "interrupt often"):
                wait_until(lambda: not guarded.processes())
    if ending.startswith("kill ") or (ending == "kill" and not was_patched):
        # Before there is a watchdog, a kill can leave a temporary folder to the next run.
        assert ending != "kill" or guarded.snapshot() == guarded.before
        status, said = guarded.kbisect(RECOVER)
        assert status == 1, said
    guarded.assert_as_before()
    return was_patched


def sweep(guarded, command, numbers):
    arguments = COMMANDS[command]
    whole, stretches = rehearse(guarded, arguments)
    if len(numbers) > len(ENDINGS):
        whole, stretches = rehearse(guarded, arguments)  # the caches are warm now
    guarded.assert_as_before()
    while_patched = 0
    for number in numbers:
        chance, ending = random.Random(f"{command} {number}"), ENDINGS[number % len(ENDINGS)]
        is_aimed, is_cached = number // len(ENDINGS) % 2 == 0, chance.random() < 0.8
        stretch, share = chance.randrange(len(stretches)), chance.random()
        print(f"moment {number}: {ending}")
        # The machine's speed varies, so one that is aimed at a patch and misses it comes again, sooner.
        # The last try is at the first patch: the rehearsal may have counted a half-written file as another.
        moments = [*((stretch + 1, stretches[stretch] * share / each) for each in (1, 4)), (1, 0)]
        while_patched += any(
            stop_at(guarded, arguments, ending, *moment, is_cached)
            for moment in (moments if is_aimed else [(0, whole * share)])
        )
    assert while_patched >= len(numbers) * 2 // 5


@pytest.mark.parametrize(("command", "first"), [("run", 0), ("validate", 2), ("bisect", 4)])
def test_sample_of_moments(guarded, command, first):
    sweep(guarded, command, [first, first + 1, 6 + (first + 3) % 6])


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 20, 40, 60, 80])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_hundred_moments(guarded, command, first):
    sweep(guarded, command, range(first, first + 20))
