"""How many rows a default run decodes a second time, for its observers."""

import numpy as np
import pyarrow.csv
import pytest

import easyrec_stream as es
from easyrec_stream.columns.typed import Converter
from easyrec_stream.features.encoding import Encoding
from easyrec_stream.features.kinds import number_inputs
from easyrec_stream.jobs.train import train
from easyrec_stream.monitor.statistics import load_statistics
from easyrec_stream.release.outliers import Outliers
from tests.support.shop import SETTINGS, make_rows

ROWS = 45_000


def test_only_the_sample_and_the_health_checks_rows_are_decoded_again(tmp_path, monkeypatch):
    rows = make_rows(0, ROWS)
    rows = rows.set_column(2, "request", [[f"r{number}" for number in range(ROWS)]])
    pyarrow.csv.write_csv(rows, tmp_path / "rows.csv")
    data = "CSVInput with_header: true num_epochs: 1 shuffle_buffer_size: 4000 batch_size: 500"
    settings = SETTINGS.replace("DataHubInput batch_size: 32", data)
    config = es.parse_config(
        f'model_dir: "{tmp_path}/model" train_input_path: "{tmp_path}/rows.csv" {settings}'
    )
    decoded, convert = [], Converter.__call__

    def counting(converter, raw, parts=None):
        typed = convert(converter, raw, parts)
        if "request" in typed.columns.schema.names:
            decoded.append(len(raw))
        return typed

    monkeypatch.setattr(Converter, "__call__", counting)
    session = train(config)
    assert session.rows == ROWS and session.checkpoint.verdict("health")["spread"] > 0
    statistics = load_statistics(f"{config.model_dir}/monitor/windows/0")
    assert statistics.sampled_rows == pytest.approx(0.02 * ROWS, rel=0.2)
    prices = statistics.summaries["price"].parts["numbers"].moments
    assert prices.mean == pytest.approx(np.mean(rows["price"]), rel=0.1)
    assert statistics.sampled_rows < sum(decoded) < 0.1 * ROWS


def test_the_health_check_finds_an_outlier_in_encoded_rows(tmp_path):
    rows = make_rows(0, 640).set_column(2, "request", [["r"] * 640])
    rows = rows.set_column(5, "price", [[2.0] * 639 + [3e12]])
    pyarrow.csv.write_csv(rows, tmp_path / "rows.csv")
    settings = SETTINGS.replace("DataHubInput", "CSVInput with_header: true num_epochs: 1")
    config = es.parse_config(f'train_input_path: "{tmp_path}/rows.csv" {settings}')
    outliers = Outliers(config)
    with es.Input.from_config(config) as source:
        source.encode_ahead(Encoding(config), number_inputs(config))
        for batch in source.batches():
            outliers.add(batch)
    assert "price reached 3e+12, and is usually within 2." in outliers.suspect()
