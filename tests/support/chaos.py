"""A topic on which everything goes wrong, by seed, and a record of what was written to it."""

import random

from tests.support.datahub_batches import avro_batch, binary_batch, binary_row
from tests.support.memory import totals

WHERE = "shop", "chaos"
#: Each makes a row's (label, features) from its id.
GOOD = [
    lambda id: (1, b"%d\x025\x02a:1|b:2" % id),
    lambda id: (0, b"%d\x02\x02" % id),
    lambda id: (0, b"%d\x027\x02" % id + '"two\nlines 杭州":0.5'.encode()),
]
FILTERED = [
    lambda id: (1, None),
    lambda id: (1, b"%d\x02-1024\x02" % id),
    lambda id: (1, b"%d\x02101\x02" % id),
]
REJECTED = [
    lambda id: (None, b"%d\x025\x02" % id),
    lambda id: (1, b"%d\x025" % id),
    lambda id: (1, b"%d\x025\x02\x02" % id),
    lambda id: (1, b"%d\x02five\x02" % id),
    lambda id: (1, b"%d\x025\x02\xff:1" % id),
    lambda id: (1, b"%d\x025\x02a:heavy" % id),
]


class Chaos:
    def __init__(self, hub, seed, batches=False):
        self.hub, self.random = hub, random.Random(seed)
        self.good, self.filtered, self.rejected, self.written = [], 0, 0, 0
        self._batches, self._vanished = batches, set()
        self._types = ["BIGINT", "STRING"]
        hub.create_topic(*WHERE, {"label": "BIGINT", "features": "STRING"}, shards=2)
        hub.quirks.cross_protocol = "convert"
        hub.quirks.max_read_records = 97
        for number, fault in enumerate(["throttle", "error", "drop", "truncate", "corrupt"]):
            hub.inject(fault, "read" if number > 2 else None, rate=0.03, seed=seed * 10 + number)
        hub.inject("delay", rate=0.03, seed=seed, secs=0.05)

    def config(self, folder, end=""):
        hub = self.hub
        return f"""
            datahub_train_input {{
              endpoint: "{hub.endpoint}" akId: "{hub.access_id}" akSecret: "{hub.access_key}"
              project: "{WHERE[0]}" topic: "{WHERE[1]}" {end}
              protocol: {"BATCH" if self._batches else "PROTOBUF"} max_skew_secs: 30
            }}
            data_config {{
              input_type: DataHubInput batch_size: 16 shuffle_buffer_size: 200 flush_secs: 0.2
              input_fields {{ input_name: "label" input_type: INT32 }}
              input_fields {{ input_name: "record_id" input_type: INT64 }}
              input_fields {{ input_name: "age" input_type: INT32 }}
              input_fields {{ input_name: "tags" input_type: STRING }}
              label_fields: "label" feature_fields: "features" separator: "\\002"
              filter: "age <= 100" max_bad_record_ratio: 0.5 dead_letter_dir: "{folder}/rejects"
            }}
            feature_configs {{
              input_names: "tags" feature_type: TagFeature kv_separator: ":" hash_bucket_size: 10
            }}
        """

    def write(self, count):
        shards = self.hub.shards(*WHERE)
        while count:
            size = min(count, self.random.randint(1, 60))
            rows, shard = [self._row() for _ in range(size)], self.random.choice(shards)
            count -= size
            form = self.random.choice(["plain", "binary", "avro"]) if self._batches else "plain"
            if form == "plain":
                self.hub.put(*WHERE, rows, shard, check=False)
            elif form == "binary":
                data = binary_batch([binary_row(self._types, row) for row in rows])
                self.hub.put_batch(*WHERE, shard, data)
            else:
                self.hub.put_batch(*WHERE, shard, avro_batch(self._types, rows))

    def upset(self):
        """Changes the topic's shape, or restarts the service."""
        hub, shards = self.hub, self.hub.shards(*WHERE)
        action = self.random.choice(["split", "split", "merge", "append", "restart"])
        if action == "merge" and len(shards) > 1:
            hub.merge(*WHERE, *shards[:2])
        elif action == "append":
            hub.append_field(*WHERE, f"extra{len(self._types)}", "STRING")
            self._types = [*self._types, "STRING"]
        elif action == "restart":
            hub.stop()
            hub.start()
        else:
            hub.split(*WHERE, self.random.choice(shards))

    def expire(self, positions):
        """Retention catches up with the trainer, and finished shards vanish."""
        for shard, position in positions.items():
            if shard not in self._vanished:
                self.hub.expire(*WHERE, shard, position.sequence, vanish=position.closed)
                self._vanished |= {shard} if position.closed else set()

    def accounted(self, offset):
        counts = totals(offset)
        return counts["trained"], sum(counts["filtered"].values()), sum(counts["rejected"].values())

    def expected(self):
        return len(self.good), self.filtered, self.rejected

    def _row(self):
        id, chance = self.written, self.random.random()
        self.written += 1
        if chance < 0.8:
            self.good.append(id)
        elif chance < 0.9:
            self.filtered += 1
        else:
            self.rejected += 1
        kinds = GOOD if chance < 0.8 else FILTERED if chance < 0.9 else REJECTED
        return [*self.random.choice(kinds)(id), *["x"] * (len(self._types) - 2)]
