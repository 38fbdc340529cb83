"""Made-up clicks, whose chance depends on the user, the item and the hour."""

from typing import NamedTuple

import numpy as np

from easyrec_stream.training.progressive import ProgressiveMetrics, Scores

SCHEMA = {
    "clicked": "BIGINT",
    "record_id": "BIGINT",
    "user": "STRING",
    "item": "STRING",
    "hour": "BIGINT",
}
_USERS, _ITEMS = 300, 200


class Clicks(NamedTuple):
    #: In the order of `SCHEMA`.
    rows: list[list[int | str]]
    #: The AUC of the true chances, which no model can be expected to beat.
    best_auc: float


def make_clicks(count: int) -> Clicks:
    random = np.random.default_rng(0)
    users, items, hours = (random.integers(size, size=count) for size in (_USERS, _ITEMS, 24))
    logits = (
        random.normal(size=_USERS)[users]
        + random.normal(size=_ITEMS)[items]
        + np.sin(hours * np.pi / 12) / 2
        - 1
    ).astype(np.float32)
    clicked = (random.random(count) < 1 / (1 + np.exp(-logits))).astype(np.float32)
    truth = ProgressiveMetrics(["clicked"], classification=True)
    truth.add(Scores(0, logits[:, None], clicked[:, None], np.ones(count, np.float32)))
    rows: list[list[int | str]] = [
        [int(clicked[row]), row, f"user-{users[row]}", f"item-{items[row]}", int(hours[row])]
        for row in range(count)
    ]
    return Clicks(rows, truth.summary()["auc"])
