PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
ESTIMATOR_BIN := .venv-estimator/bin
PROTOC := $(ESTIMATOR_BIN)/python -m grpc_tools.protoc -Ieasyrec_stream/protos=protos protos/*.proto

.PHONY: demo test lint protos check-protos env estimator-env

demo: env
	$(BIN)/easyrec-stream demo

test: lint check-protos
	$(BIN)/pytest
	$(ESTIMATOR_BIN)/pytest tests/estimator

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

protos: estimator-env
	$(PROTOC) --python_out=. --pyi_out=.

check-protos: estimator-env
	@fresh=$$(mktemp -d) && trap 'rm -r $$fresh' EXIT && \
	$(PROTOC) --python_out=$$fresh --pyi_out=$$fresh && \
	diff -r -x __init__.py -x __pycache__ $$fresh/easyrec_stream/protos easyrec_stream/protos || \
	{ echo "Generated protobuf code is out of date: run 'make protos'."; exit 1; }

env: $(UV)
	$(UV) sync --quiet --locked --extra kafka --extra prometheus --group test --group current

estimator-env: $(UV)
	UV_PROJECT_ENVIRONMENT=.venv-estimator $(UV) sync --quiet --locked --python 3.11 \
		--extra estimator --group test --group protoc

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'uv>=0.8'
