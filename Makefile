# Shortcuts over CMake. Pass options as CMAKE_FLAGS, such as CMAKE_FLAGS=-DVISTAPE_CUDA=OFF.
BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
DEMO ?= runs/demo
TUTORIAL = example_tape example_pointwise_op example_custom_op example_taps_op example_gather_op

.PHONY: all program tutorial configure demo test test-gpu package clean

all: configure
	cmake --build $(BUILD) --parallel $(JOBS)

program: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target vistape_cli

# The core alone, which needs no package.
tutorial:
	cmake -B $(BUILD) -DVISTAPE_NATIVE=ON $(CMAKE_FLAGS)
	cmake --build $(BUILD) --parallel $(JOBS) --target $(TUTORIAL)
	set -e; for example in $(TUTORIAL); do echo "== $$example"; $(BUILD)/$$example; done

configure:
	@sh cmake/packages.sh $(PACKAGES)
	cmake -B $(BUILD) -DVISTAPE_NATIVE=ON $(CMAKE_FLAGS)

demo: program
	$(BUILD)/vistape predict flow docs/left.png docs/right.png --picture $(DEMO)/flow.png
	$(BUILD)/vistape predict stereo docs/left.png docs/right.png --picture $(DEMO)/stereo.png
	@echo "The shipped models drew $(DEMO)/flow.png and $(DEMO)/stereo.png. Training takes four minutes."
	$(BUILD)/vistape train flownet-toy --minutes 1.5 --out $(DEMO)/flow
	$(BUILD)/vistape train ganet-toy --minutes 1.5 --out $(DEMO)/stereo
	$(BUILD)/vistape train swin-toy --minutes 1 --out $(DEMO)/swin
	@echo "Inputs, truth and prediction:" $(DEMO)/*/samples.png

test: PACKAGES = libopenmpi-dev openmpi-bin
test: all
	ctest --test-dir $(BUILD) --output-on-failure

test-gpu: export VISTAPE_REQUIRE_GPU = 1
test-gpu: test

# In a folder of its own, since the others may be built for this machine's GPU and MPI.
package:
	$(MAKE) all BUILD=$(BUILD)-package CMAKE_FLAGS="-DVISTAPE_NATIVE=OFF -DVISTAPE_MPI=OFF -DVISTAPE_TESTS=OFF $(CMAKE_FLAGS)"
	cpack --config $(BUILD)-package/CPackConfig.cmake

clean:
	cmake -E rm -rf $(BUILD)
