# `make fuzzers` builds each tests/fuzz/fuzz_*.c as build/tests/fuzz/fuzz_*, with libFuzzer.

FUZZERS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_HELPERS := $(filter-out tests/fuzz/fuzz_%,$(wildcard tests/fuzz/*.c))
FLEET_READERS := $(patsubst %,user/agent/fleet_%.c,access bans notes redis spending tls) \
	user/datapath/clock.c user/datapath/keys.c
FUZZ_OBJECTS := $(patsubst %.c,$(BUILD)/fuzzed/%.o,\
	$(wildcard user/rules/*.c) $(FLEET_READERS) $(FUZZ_HELPERS))

.PHONY: fuzzers
fuzzers: $(FUZZERS)

$(BUILD)/fuzzed/%.o: %.c
	@mkdir -p $(@D)
	$(CLANG) $(USER_FLAGS) $(CPPFLAGS) -O1 -g $(SANITIZERS) -fsanitize=fuzzer-no-link \
		-MMD -MP -c -o $@ $<

$(BUILD)/fuzzed/fuzz.a: $(FUZZ_OBJECTS)
	@mkdir -p $(@D)
	$(RM) $@ && $(AR) rcs $@ $^

$(FUZZERS): $(BUILD)/%: $(BUILD)/fuzzed/%.o $(BUILD)/fuzzed/fuzz.a
	@mkdir -p $(@D)
	$(CLANG) $(SANITIZERS) -fsanitize=fuzzer -o $@ $^ $(USER_LIBS)
