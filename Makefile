PYTHON ?= python3
VENV ?= .venv
# Non-empty keeps torch's CUDA build. Pass GPU=1 on a login node that has no card of its own.
GPU ?= $(shell nvidia-smi -L 2>/dev/null | grep -m1 ^GPU)
CPU_TORCH ?= torch==2.13.0+cpu
CPU_TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
# Or cuda12: the extra that brings DALI.
CUDA ?= cuda13

# The variables of docs/cluster.md. They reach Python in the environment, unexpanded, so that no shell reads them.
LAUNCH := SRC RECIPE SHARDS DEGRADE_OPTIONS CONFIG PRESET SETTINGS OUT BENCH EVAL_OPTIONS MODEL ROWS GPUS SLURM \
	PARTITION CPU_PARTITION ACCOUNT NODES CPUS PARTS MEMORY TIME WARNING SBATCH SITE STAGE AFTER DRY_RUN JOBS
$(foreach name,$(LAUNCH),$(eval export LRFACE_MAKE_$(name) := $$(value $(name))))
STAGES := shards teacher student eval reproduce preflight weights
# For the benchmarks only. Nothing is trained on drawn faces unasked.
SRC ?= toy
unexport $(LAUNCH)

BIN := $(VENV)/bin
ENV := $(VENV)/installed

.PHONY: env demo test lint bench gpu-check simd wheel slurm-test study study-data alignment tuning $(STAGES)

env: $(ENV)

$(ENV): pyproject.toml
	$(PYTHON) -m venv $(VENV)
ifeq ($(shell uname -s)$(GPU),Linux)
	$(BIN)/pip install -q $(CPU_TORCH) 2>/dev/null || $(BIN)/pip install -q $(CPU_TORCH) --index-url $(CPU_TORCH_INDEX)
endif
ifeq ($(shell uname -s),Linux)
	$(BIN)/pip install -q -e ".[dev,$(CUDA)]"
else
	$(BIN)/pip install -q -e ".[dev]"
endif
	touch $@

demo: $(ENV)
	$(BIN)/lrdata degrade --src toy --out shards/toy
	$(BIN)/lrtrain run demo.toml
	$(BIN)/lrtrain eval runs/demo/teacher --bench toy-hr --bench toy-lr
	$(BIN)/lrtrain eval runs/demo --bench toy-hr --bench toy-lr

$(STAGES): $(ENV)
	@$(BIN)/lrtrain launch $@

# The real faces of docs/study.md, which are not in the repository.
DATA ?= ../shared/data
FACES = --src "$(DATA)/faces_real_112x112"
PHOTOS = --src "$(DATA)/lfw_heldout/images" --landmarks "$(DATA)/lfw_heldout/landmarks.txt" \
	--detector "$(DATA)/detectors/yunet_n_320_320.onnx"
STUDY := shards/study
CAMERAS := pipelines/sweeps/study
TUNING = $(FACES) --only-ids $(STUDY)/tuning.txt --detector none

study-data: $(ENV)
	mkdir -p $(STUDY) && seq 0 7 1017 > $(STUDY)/tuning.txt
	$(BIN)/lrdata degrade $(FACES) --exclude-ids $(STUDY)/tuning.txt --out $(STUDY)/views-1
	$(BIN)/lrdata degrade $(FACES) --exclude-ids $(STUDY)/tuning.txt --out $(STUDY)/views-4 --views 4
	$(BIN)/lrdata probes $(TUNING) --ipd 7 --ipd 10 --recipe $(CAMERAS)/tuning-camera.toml --out $(STUDY)/tuning
	$(BIN)/lrdata probes $(PHOTOS) --ipd 7 --ipd 10 --recipe $(CAMERAS)/test-camera.toml --out $(STUDY)/test
	$(BIN)/lrdata probes $(PHOTOS) --ipd 12 --recipe $(CAMERAS)/night-camera.toml --out $(STUDY)/night

$(STUDY)/fitted-test.toml: IPD := 7
$(STUDY)/fitted-night.toml: IPD := 12
$(STUDY)/fitted-%.toml: | study-data
	$(BIN)/lrdata probes $(TUNING) --ipd $(IPD) --recipe $(CAMERAS)/$*-camera.toml --out $(STUDY)/crops-$*
	$(BIN)/lrdata calibrate --src $(STUDY)/crops-$*/ipd$(IPD) --reference $(STUDY)/views-1 --out $@

study: study-data $(STUDY)/fitted-test.toml $(STUDY)/fitted-night.toml
	$(BIN)/lrtrain sweep study $(SWEEP_OPTIONS)

alignment: study-data
	$(BIN)/lrtrain sweep study --row ridn --row scheme-1 $(SWEEP_OPTIONS)
	$(BIN)/lrtrain alignment $(PHOTOS) --shards $(STUDY)/views-1 --out runs/alignment \
		--model RIDN=runs/study/ridn/seed0 --model student=runs/study/scheme-1/seed0

ORIGINAL := runs/study/hr-only/seed0

tuning: $(STUDY)/fitted-test.toml $(STUDY)/fitted-night.toml
	$(BIN)/lrtrain sweep study --row hr-only $(SWEEP_OPTIONS)
	$(BIN)/lrdata degrade $(FACES) --only-ids $(STUDY)/tuning.txt --recipe none --out $(STUDY)/few
	$(MAKE) tuning-night tuning-test

tuning-%:
	$(BIN)/lrtrain run tune.toml --set teacher.weights=$(ORIGINAL) --set data.shards=$(STUDY)/few \
		--set data.recipe=$(STUDY)/fitted-$*.toml --set out=runs/$@
	$(BIN)/lrtrain eval $(ORIGINAL) --bench $*=$(STUDY)/$* --json runs/$@/before.json
	$(BIN)/lrtrain eval runs/$@ --bench $*=$(STUDY)/$* --json runs/$@/after.json
	$(BIN)/lrtrain report runs/$@/before.json runs/$@/after.json --out runs/$@/report.html

# Threads that spin while they wait would take the cores from the other tests.
test: $(ENV)
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

# It starts a Slurm of its own on loopback, and needs slurmctld, slurmd and the client commands.
slurm-test: $(ENV)
	$(BIN)/pytest tests/on_slurm.py

lint: $(ENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(ENV)
	$(BIN)/python benchmarks/degrade.py --src $(SRC)

gpu-check: $(ENV)
	$(BIN)/python benchmarks/gpu_check.py --src $(SRC)

# Pillow and pillow-simd install the same package, so no extra can choose. It needs a compiler and the headers of
# libjpeg and zlib, and is built before Pillow is removed.
simd: $(ENV)
	CC="cc -mavx2" $(BIN)/pip wheel -q --no-deps --no-cache-dir --wheel-dir $(VENV)/simd pillow-simd
	$(BIN)/pip uninstall -q -y pillow pillow-simd
	$(BIN)/pip install -q --no-deps --no-index --find-links $(VENV)/simd pillow-simd

wheel: $(ENV)
	$(BIN)/python -m build
