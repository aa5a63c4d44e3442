# The native kernel tests, then the benchmarks, most important first. Needs no installed hsbench.
# A part stops after 7 min 40 s; the journal lets the next one carry on from there.
GPU_ROWS ?= reports/kernels
GPU_JOURNAL ?= runs/gpu-check.journal
GPU_PART = PYTHONPATH="$(CURDIR)" timeout --foreground --signal=INT --kill-after=15 460 \
	$(PYTHON) -m pytest -q -rfEs tests/kernels tests/models tests/benchmarks \
	--resume="$(GPU_JOURNAL)" --rows-to="$(GPU_ROWS)"

.PHONY: gpu-check gpu-check-part gpu-present

gpu-check: gpu-present
	rm -f "$(GPU_JOURNAL)"
	while $(GPU_PART); status=$$?; [ $$status = 124 ] || [ $$status = 137 ]; do :; done; exit $$status

# For machines that limit a command's time: repeat it while make reports "Error 124".
gpu-check-part: gpu-present
	$(GPU_PART)

gpu-present:
	@$(PYTHON) -c "import sys, torch; sys.exit(not torch.cuda.is_available() and 'gpu-check needs a CUDA GPU.' or 0)"
