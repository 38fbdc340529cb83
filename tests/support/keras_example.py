"""Runs an example of docs/keras.md on the counting model: `python -m ... EXAMPLE SIZE SAVES`.

The process gets SIGKILL in its save number SAVES, between writing the weights and publishing them.
"""

import sys

from tests.support.counting import _die_in_save
from tests.support.docs import examples


def run(example, size):
    from tests.support.counting_model import Counting

    exec(examples("keras.md")[example], {"build_model": lambda: Counting(size)})  # noqa: S102


if __name__ == "__main__":
    example, size, saves = map(int, sys.argv[1:])
    _die_in_save(saves)
    run(example, size)
