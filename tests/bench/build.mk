# `make bench-tools` builds the programs that scripts/bench drives.

BENCH := $(BUILD)/tests/bench
BENCH_SHARED := $(BENCH)/order.o $(BUILD)/tests/packet/frame.o

.PHONY: bench-tools
bench-tools: $(BENCH)/test_run $(BENCH)/send_flood $(BENCH)/rig.bpf.o

$(BENCH)/test_run: $(BENCH)/test_run.o $(BENCH_SHARED) \
		$(filter $(BUILD)/user/datapath/% $(BUILD)/user/rules/%,$(OBJECTS))
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(USER_LIBS)

$(BENCH)/send_flood: $(BENCH)/send_flood.o $(BENCH_SHARED) $(BUILD)/user/rules/report.o
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(USER_LIBS)
