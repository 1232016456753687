SUPPORTED := python3.11 python3.12 python3.13
PYTHON ?= $(shell for name in $(SUPPORTED); do $$name -V >/dev/null 2>&1 && echo $$name && exit; done; echo python3)
BIN := .venv/bin
UV := uv==0.13.15

ENGINE ?= $(if $(wildcard /var/run/docker.sock),docker,$(if $(shell command -v podman),podman,docker))
IMAGES ?= light beam dataflow training serving mlflow

.PHONY: install demo test test-containers quick lint lock tools images peers

install: .venv/installed

# Without bytecode, every process that imports TensorFlow pays a minute for compiling it.
.venv/installed: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14) and "whosaid needs Python 3.11 to 3.13: make PYTHON=/path/to/python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(UV)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.txt -e .
	touch $@

demo: install
	$(BIN)/whosaid demo

# The GPL codec is no part of the default install, but its formats are tested.
.venv/codec: .venv/installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c requirements.txt -e '.[dicom-jpeg]'
	touch $@

test: .venv/codec
	$(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

# Runs the pipelines and the servers in the images. It needs Docker or podman, and is no part of `make test`.
test-containers: images tools
	$(BIN)/pytest tests/in_containers.py

quick: install
	$(BIN)/pytest -m quick --numprocesses=2 --dist=loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

COMPILE := $(BIN)/uv pip compile --quiet --python-version 3.11 --no-header --no-annotate

lock:
	$(COMPILE) --universal pyproject.toml $(addprefix --extra=,benchmarks dask dev server) -o requirements.txt
	for image in light beam training mlflow; do \
	  $(COMPILE) --group $$image --excludes docker/unused.txt -c requirements.txt -o docker/$$image.txt; \
	done
	# MLServer needs older versions of these.
	grep -vE '^(fastapi|starlette|greenlet|ml-dtypes|opentelemetry-.*)==' requirements.txt | \
	  $(COMPILE) --group serving --excludes docker/unused.txt -c - -o docker/serving.txt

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

# Named localhost/whosaid-*, and with REPOSITORY also pushed. BUILD_OPTIONS can name another BASE_IMAGE or BEAM_IMAGE.
images: install
	set -e; tag=$$($(BIN)/whosaid --version | sed 's/.* //; s/+/-/'); \
	for image in $(IMAGES); do \
	  name=whosaid-$$image:$$tag; \
	  $(ENGINE) build $(BUILD_OPTIONS) --file docker/Dockerfile --target $$image --tag localhost/$$name .; \
	  if [ -n "$(REPOSITORY)" ]; then \
	    $(ENGINE) tag localhost/$$name $(REPOSITORY)/$$name; $(ENGINE) push $(REPOSITORY)/$$name; \
	  fi; \
	done
