# `make unit-tests` builds each tests/unit/test_*.c as build/tests/unit/test_*, under sanitizers.

SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
CMOCKA_LIBS = $(shell pkg-config --libs cmocka)

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
UNIT_HELPERS := $(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c))
KERNEL_FREE := $(patsubst %,user/datapath/%.c,clock compile entries members range_table services)
UNIT_OBJECTS := $(patsubst %.c,$(BUILD)/sanitized/%.o,\
	$(wildcard user/rules/*.c) $(KERNEL_FREE) $(UNIT_HELPERS))

.PHONY: unit-tests
unit-tests: $(UNIT_TESTS)

$(BUILD)/sanitized/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(USER_FLAGS) $(CPPFLAGS) -O1 -g $(SANITIZERS) -MMD -MP -c -o $@ $<

$(BUILD)/sanitized/unit.a: $(UNIT_OBJECTS)
	@mkdir -p $(@D)
	$(RM) $@ && $(AR) rcs $@ $^

$(UNIT_TESTS): $(BUILD)/%: $(BUILD)/sanitized/%.o $(BUILD)/sanitized/unit.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) -o $@ $^ $(USER_LIBS) $(CMOCKA_LIBS)
