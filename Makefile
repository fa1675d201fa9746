# Each target installs what it needs into an environment of this folder.
PYTHON ?= python3
PYTHON_3_10 ?= python3.10  # fairseq 0.12.2 runs on nothing later
DATA ?= $(MMT_DATA)
BIN := .venv/bin

.PHONY: demo test test-slow test-cluster lint bench lock

demo: .venv/installed
	$(BIN)/python grid/run.py --space demo

test: .venv/installed
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

test-slow: .venv/installed
	$(BIN)/python -m pytest -q -m slow

test-cluster: .venv/installed .venv-moto/installed
	tests/ray_up/run.sh
	MOTO_SERVER=.venv-moto/bin/moto_server tests/ray_up/aws.sh
	tests/ray_up/slurm.sh

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed .venv-fairseq/installed
	$(BIN)/python benchmarks/table.py $(if $(DATA),--data "$(DATA)") \
		$(if $(MODEL),--model "$(MODEL)") $(if $(GRID_DATA),--grid-data "$(GRID_DATA)") $(FLAGS)

# A locked version stays unless pyproject.toml rules it out, or FLAGS says `--upgrade-package NAME`.
lock:
	$(BIN)/uv pip compile -q --system-certs --universal --python-version 3.11 --all-extras \
		--group installer --no-annotate --custom-compile-command 'make lock' $(FLAGS) \
		pyproject.toml -o requirements.lock

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) install.py
	touch $@

.venv-moto/installed:
	$(PYTHON) -m venv .venv-moto
	.venv-moto/bin/pip install -q 'moto[ec2,ssm]' flask flask-cors
	touch $@

.venv-fairseq/installed:
	$(PYTHON_3_10) -m venv .venv-fairseq
	.venv-fairseq/bin/pip install -q 'pip<24.1' 'setuptools<70' wheel
	.venv-fairseq/bin/pip install -q 'numpy<1.24' torch==2.9.1 torchaudio==2.9.1 fairseq==0.12.2 ctranslate2
	touch $@
