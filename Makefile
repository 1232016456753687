PYTHON ?= $(shell command -v python3.11 >/dev/null 2>&1 && python3.11 -V >/dev/null 2>&1 && echo python3.11 || echo python3)
BIN := .venv/bin
UV := uv==0.13.15

ENGINE ?= docker

.PHONY: install demo test quick lint lock tools images peers serving

install: .venv/installed

# Without bytecode, every process that imports TensorFlow pays a minute for compiling it.
.venv/installed: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11) and "whosaid needs Python 3.11: make PYTHON=/path/to/python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(UV)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.txt -e .
	touch $@

demo: install
	$(BIN)/whosaid demo

test: install
	$(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

quick: install
	$(BIN)/pytest -m quick --numprocesses=2 --dist=loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock:
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --no-header --no-annotate -o requirements.txt
	for image in light beam training mlflow; do \
	  $(BIN)/uv pip compile --quiet --group $$image -c requirements.txt --no-header --no-annotate -o docker/$$image.txt; \
	done
	# MLServer needs older versions of these.
	grep -vE '^(fastapi|starlette|greenlet|ml-dtypes|opentelemetry-.*)==' requirements.txt | \
	  $(BIN)/uv pip compile --quiet --group serving -c - --no-header --no-annotate -o docker/serving.txt

# The servers and validators that some tests use. Those tests skip without them.
tools: .tools/installed

.tools/installed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --channel conda-forge postgresql seaweedfs \
	  kustomize kubernetes-server kubernetes-client etcd opentofu terraform-provider-google docker-compose
	touch $@

# The tools that benchmarks/ compares with, kept apart from whosaid's own dependencies.
peers: .venv-peers/installed

.venv-peers/installed: .venv/installed benchmarks/peers/requirements.txt
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-peers
	$(BIN)/uv pip install --quiet --python .venv-peers/bin/python --compile-bytecode -r benchmarks/peers/requirements.txt
	touch $@

# What the serving image holds, for the tests that start MLServer. Those skip without it.
serving: .venv-serving/installed

.venv-serving/installed: .venv/installed docker/serving.txt
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-serving
	$(BIN)/uv pip install --quiet --python .venv-serving/bin/python --compile-bytecode --no-deps -r docker/serving.txt
	touch $@

images: install
	@test -n "$(REPOSITORY)" || { echo "Name the repository: make images REPOSITORY=registry.example.org/team"; exit 2; }
	set -e; tag=$$($(BIN)/whosaid --version | sed 's/.* //; s/+/-/'); \
	for image in light beam dataflow training serving mlflow; do \
	  $(ENGINE) build --file docker/Dockerfile --target $$image --tag $(REPOSITORY)/whosaid-$$image:$$tag .; \
	  $(ENGINE) push $(REPOSITORY)/whosaid-$$image:$$tag; \
	done
