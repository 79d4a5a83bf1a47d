# The program through which tests/e2e/test_reader_differential.py runs the HTTP reader.

$(BUILD)/tests/reader/driver: $(BUILD)/tests/reader/driver.o $(BUILD)/user/rules/patterns.o \
		$(BUILD)/user/rules/report.o
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^
