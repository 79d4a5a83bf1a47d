# `make figures` redraws the manual's picture of the algorithms from the limiter itself.

.PHONY: figures
figures: $(BUILD)/tests/figures/algorithms
	$< > docs/images/algorithms.svg

$(BUILD)/tests/figures/algorithms: $(BUILD)/tests/figures/algorithms.o \
		$(filter $(BUILD)/user/rules/%,$(OBJECTS))
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(USER_LIBS)
