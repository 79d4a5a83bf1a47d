# `make tidy` runs clang-tidy on every C file, with the flags that the build gives it.

TIDY_SOURCES := $(wildcard bpf/*.c user/*/*.c tests/*/*.c packaging/*/*.c)
TIDY_TARGETS := $(TIDY_SOURCES:%=tidy/%)
# The analyzer's steps in each function. Its own default, 225000, takes several times as long.
TIDY_STEPS ?= 20000
TIDY_FLAGS = $(if $(filter %.bpf.c,$<),$(BPF_FLAGS),$(USER_FLAGS)) -fno-caret-diagnostics \
	-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_STEPS)

.PHONY: tidy $(TIDY_TARGETS)
tidy: $(TIDY_TARGETS)

$(TIDY_TARGETS): tidy/%: % $(SKELETON)
	clang-tidy --quiet $< -- $(TIDY_FLAGS)
