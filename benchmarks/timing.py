import os
import shutil
import statistics
import time


def take_turns(contenders, out, rounds):
    """Each contender's seconds in each round. Taking turns spreads a machine's drift over all of them."""
    seconds = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            os.sync()  # So that none pays for the files of the one before.
            start = time.perf_counter()
            run(out)
            seconds[name].append(time.perf_counter() - start)
            shutil.rmtree(out, ignore_errors=True)
    return seconds


def rate(images, seconds):
    return images / statistics.median(seconds)
