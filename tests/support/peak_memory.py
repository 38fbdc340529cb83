"""Reads in a process of its own, to see how much memory that takes."""

import subprocess
import sys

# VmHWM, since getrusage would start from the size of the process that runs the tests.
_PROGRAM = """import re, sys, easyrec_stream as es
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
with es.Input.from_config(es.parse_config(sys.stdin.read())) as source:
    before = peak()
    if sys.argv[1]: source.offset; exec(sys.argv[1])
    try: result = sum(map(len, getattr(source, sys.argv[2])()))
    except es.StreamError as error: result = type(error).__name__
print(result, peak() - before)"""


def read_within(config, most_mb, after_start=""):
    """The number of rows, or the name of the error, as text. `after_start` is code to run."""
    results = set()
    # `after_start` may change the source, so such a read is done only once.
    for method in ["batches"] if after_start else ["batches", "encoded"]:
        command = [sys.executable, "-c", _PROGRAM, after_start, method]
        result, grown_mb = subprocess.check_output(command, input=str(config), text=True).split()
        print(f"{method}() grew by {grown_mb} MB")
        assert int(grown_mb) <= most_mb
        results.add(result)
    [result] = results
    return result
