# `make packet-tests` builds each tests/packet/test_*.c as build/tests/packet/test_*.

PACKET_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/packet/test_*.c))
PACKET_HELPERS := $(filter-out tests/packet/test_%,$(wildcard tests/packet/*.c))
PACKET_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,\
	$(PACKET_HELPERS) $(wildcard user/datapath/*.c user/rules/*.c))

.PHONY: packet-tests
packet-tests: $(PACKET_TESTS)

$(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/packet/*.c)): | $(SKELETON)

$(PACKET_TESTS): %: %.o $(PACKET_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(USER_LIBS) $(CMOCKA_LIBS)
