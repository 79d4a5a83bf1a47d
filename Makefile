# `make` builds build/xdp429, with the BPF code inside it.

BUILD ?= build
CLANG ?= clang
BPFTOOL ?= $(shell PATH="$$PATH:/usr/sbin" command -v bpftool || echo bpftool)
CFLAGS ?= -O2 -g
VERSION := 0.1.1

LIBRARIES := libbpf inih jansson libmicrohttpd gnutls libmnl libevent_core libcrypto ncurses hiredis
# Only hiredis 1.0 and later has TLS.
HIREDIS_SSL := $(shell pkg-config --exists hiredis_ssl && echo hiredis_ssl libssl)
LIBRARIES += $(HIREDIS_SSL)
WARNINGS := -Wall -Wextra -Werror
USER_FLAGS := -std=gnu11 -D_GNU_SOURCE -DXDP429_VERSION='"$(VERSION)"' $(WARNINGS) \
	$(if $(HIREDIS_SSL),-DHAVE_HIREDIS_SSL) \
	-Iinclude -Iuser -isystem $(BUILD) $(shell pkg-config --cflags $(LIBRARIES))
USER_LIBS := $(shell pkg-config --libs $(LIBRARIES)) -pthread -lm
BPF_FLAGS := -std=gnu11 -O2 -g -target bpf -mcpu=v3 $(WARNINGS) -Iinclude \
	-idirafter /usr/include/$(shell $(CC) -print-multiarch)

SOURCES := $(wildcard user/*/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
SKELETON := $(BUILD)/xdp429.skel.h

.PHONY: all clean
.DELETE_ON_ERROR:

all: $(BUILD)/xdp429

$(BUILD)/xdp429: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(USER_LIBS)

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(USER_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/%.bpf.o: %.bpf.c
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -MMD -MP -c -o $@ $<

# Linking drops the DWARF sections, which the kernel has no use for.
$(SKELETON): $(BUILD)/bpf/xdp429.bpf.o
	$(BPFTOOL) gen object $(BUILD)/xdp429.linked.o $<
	$(BPFTOOL) gen skeleton $(BUILD)/xdp429.linked.o name xdp429_bpf > $@

$(BUILD)/user/datapath/load.o: $(SKELETON)

clean:
	rm -rf $(BUILD)

-include $(wildcard tests/*/build.mk scripts/lint.mk packaging/build.mk)
-include $(shell find $(BUILD) -type f -name '*.d' 2>/dev/null)
