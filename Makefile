PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
ESTIMATOR_BIN := .venv-estimator/bin
TORCH_BIN := .venv-torch/bin
LOWEST := .venv-lowest
PROTOC := $(ESTIMATOR_BIN)/python -m grpc_tools.protoc -Ieasyrec_stream/protos=protos protos/*.proto

# These need tf.estimator, so they run on TensorFlow 2.15.
ESTIMATOR_TESTS := tests/tf/estimator tests/tf/parameter_servers tests/tf/easyrec
FAST_TESTS := --no-framework -m "not broker"
PYTEST_FLAGS ?= -q -n 2 --dist worksteal
# Many images set this. Each process that a test starts would then compile PyTorch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: core docs demo test test-fast test-lowest test-torch easyrec-samples bench lint protos
.PHONY: fuzz flink-example bench-torch check-protos env estimator-env torch-env

demo: env
	$(BIN)/easyrec-stream demo

test: lint check-protos test-torch
	$(BIN)/pytest $(PYTEST_FLAGS) --no-framework
	$(BIN)/pytest $(PYTEST_FLAGS) tests/tf
	$(ESTIMATOR_BIN)/pytest $(PYTEST_FLAGS) $(ESTIMATOR_TESTS) tests/tf/keras/test_training.py \
		tests/tf/test_kill_and_resume.py

test-torch: torch-env
	$(TORCH_BIN)/pytest $(PYTEST_FLAGS) tests/torch

test-fast: env
	$(BIN)/pytest $(PYTEST_FLAGS) $(FAST_TESTS)

# Proves the floors in pyproject.toml. Test tools have none, so they come at their newest.
test-lowest: $(UV)
	$(UV) venv --quiet --clear --python 3.11 $(LOWEST)
	$(UV) pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps --no-strip-extras \
		--extra kafka --extra schema-registry --extra prometheus pyproject.toml \
		--output-file $(LOWEST)/floors.txt
	$(UV) pip install --quiet --python $(LOWEST) --no-compile-bytecode \
		--requirements $(LOWEST)/floors.txt --editable . --group test
	$(LOWEST)/bin/python -c "import google_crc32c as crc; assert crc.implementation == 'c'"
	$(LOWEST)/bin/python -c "import tensorflow, easyrec_stream.estimator, easyrec_stream.keras"
	$(LOWEST)/bin/pytest $(PYTEST_FLAGS) $(FAST_TESTS)

# Needs EasyRec's sample configs in ../shared/easyrec/configs.
easyrec-samples: estimator-env
	$(ESTIMATOR_BIN)/pytest $(PYTEST_FLAGS) --disable-warnings tests/tf/easyrec/samples.py

flink-example: env
	$(BIN)/pytest -q -s tests/examples/flink.py

bench-torch: torch-env
	$(TORCH_BIN)/python -m benchmarks.pytorch

bench: env
	$(BIN)/python -m benchmarks.speed

# Ten minutes of hostile input to the C extension, under the sanitizers. `test` has a short run.
fuzz: env
	$(BIN)/python -m tests.columns.fuzz

# `env` builds the C extension when its sources change. This builds it whatever the case.
core: env
	$(BIN)/python setup.py --quiet build_ext --inplace

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python -m tools.config_reference --check

docs: env
	$(BIN)/python -m tools.config_reference

protos: estimator-env
	$(PROTOC) --python_out=. --pyi_out=.

check-protos: estimator-env
	@fresh=$$(mktemp -d) && trap 'rm -r $$fresh' EXIT && \
	$(PROTOC) --python_out=$$fresh --pyi_out=$$fresh && \
	diff -r -x __init__.py -x __pycache__ $$fresh/easyrec_stream/protos easyrec_stream/protos || \
	{ echo "Generated protobuf code is out of date: run 'make protos'."; exit 1; }

env: $(UV)
	$(UV) sync --quiet --locked --extra kafka --extra schema-registry --extra prometheus \
		--group test --group current

estimator-env: $(UV)
	UV_PROJECT_ENVIRONMENT=.venv-estimator $(UV) sync --quiet --locked --python 3.11 \
		--extra estimator --extra kafka --group test --group protoc --group easyrec

# Without TensorFlow, so that the tests prove that it is not needed. Few of PyTorch's modules are
# ever imported, so none is compiled ahead.
torch-env: $(UV)
	UV_PROJECT_ENVIRONMENT=.venv-torch $(UV) sync --quiet --locked --no-compile-bytecode \
		--extra torch --extra kafka --group test --group torch-tools \
		--no-install-package tensorflow --no-install-package keras

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'uv>=0.13.15'
