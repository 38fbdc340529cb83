"""The progressive figures of a PyTorch loop over several epochs."""

import itertools

import torch

import easyrec_stream as es
from easyrec_stream.torch import Training
from tests.support.memory import ID_AND_LABEL


def test_each_row_is_scored_once_over_epochs_and_restarts(tmp_path):
    (tmp_path / "rows.csv").write_text("".join(f"{i},{i % 2}\n" for i in range(64)))
    config = es.parse_config(f"""
        train_input_path: "{tmp_path}/rows.csv" model_dir: "{tmp_path}/model"
        data_config {{
          input_type: CSVInput num_epochs: 3 batch_size: 10 shuffle: false {ID_AND_LABEL}
        }}
        feature_configs {{ input_names: "id" num_buckets: 64 embedding_dim: 1 }}
    """)

    def train(batches):
        model = torch.nn.Embedding(64, 1)
        torch.nn.init.zeros_(model.weight)
        optimizer = torch.optim.SGD(model.parameters(), lr=10)
        with Training(config, model, optimizer) as training:
            for batch in itertools.islice(training.batches(), batches):
                logits = model(batch.ids["id"].values).reshape(-1)
                training.record_scores(logits)
                training.loss(logits).backward()
                optimizer.step()
                optimizer.zero_grad()
        return training

    for batches in (4, 5, 100):
        training = train(batches)
    # By now the model knows every label by heart.
    assert (training.step, training.metrics["rows"], training.metrics["auc"]) == (20, 64, 0.5)

    # Fine-tuning reads the files again, also under another name, and only the added one is new.
    (tmp_path / "rows.csv").rename(tmp_path / "moved.csv")
    (tmp_path / "new.csv").write_text("".join(f"{i},{i % 2}\n" for i in range(6)))
    config.train_config.fine_tune_checkpoint = config.model_dir
    config.train_input_path, config.model_dir = f"{tmp_path}/*.csv", f"{tmp_path}/tuned"
    for batches in (2, 100):
        training = train(batches)
    assert (training.step, training.metrics["rows"]) == (21, 6)
