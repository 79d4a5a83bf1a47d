# `make install` takes PREFIX and DESTDIR. `make deb` builds build/xdp429_VERSION_ARCH.deb.

PREFIX ?= /usr/local
SBINDIR ?= $(PREFIX)/sbin
DATADIR ?= $(PREFIX)/share
DOCDIR ?= $(DATADIR)/doc/xdp429
ZSHDIR ?= $(DATADIR)/zsh/site-functions
UNITDIR ?= $(PREFIX)/lib/systemd/system

GENERATOR := $(BUILD)/packaging/generate
GENERATED := $(patsubst %.in,$(BUILD)/%,$(wildcard packaging/man/*.in packaging/completions/*.in))
UNITS := xdp429.service xdp429-detach.service
RULES_FILE := $(DESTDIR)/etc/xdp429/xdp429.conf
INTEGRATIONS := $(wildcard $(addprefix packaging/,recipes prometheus grafana))
DEB_SOURCE := $(BUILD)/deb/xdp429-$(VERSION)

# $(call install_text,FROM,TO) fills in the version and the paths on the way.
install_text = sed -e 's|@VERSION@|$(VERSION)|g; s|@SBINDIR@|$(SBINDIR)|g; s|@DOCDIR@|$(DOCDIR)|g' \
	$(1) | install -D -m 644 /dev/stdin "$(DESTDIR)$(strip $(2))"

.PHONY: install uninstall deb

all: $(GENERATED)

$(GENERATOR): $(patsubst %.c,$(BUILD)/%.o,$(wildcard packaging/generator/*.c)) \
		$(filter-out %/cli/main.o,$(OBJECTS))
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(USER_LIBS)

$(GENERATED): $(BUILD)/%: %.in $(GENERATOR)
	@mkdir -p $(@D)
	$(GENERATOR) < $< > $@

install: all
	install -D $(BUILD)/xdp429 "$(DESTDIR)$(SBINDIR)/xdp429"
	$(call install_text,$(BUILD)/packaging/man/xdp429.8,$(DATADIR)/man/man8/xdp429.8)
	$(call install_text,$(BUILD)/packaging/man/xdp429.conf.5,$(DATADIR)/man/man5/xdp429.conf.5)
	$(call install_text,$(BUILD)/packaging/completions/xdp429.bash,\
		$(DATADIR)/bash-completion/completions/xdp429)
	$(call install_text,$(BUILD)/packaging/completions/xdp429.zsh,$(ZSHDIR)/_xdp429)
	$(call install_text,packaging/systemd/xdp429.service.in,$(UNITDIR)/xdp429.service)
	$(call install_text,packaging/systemd/xdp429-detach.service.in,$(UNITDIR)/xdp429-detach.service)
	$(call install_text,packaging/systemd/sysusers.conf,$(PREFIX)/lib/sysusers.d/xdp429.conf)
	install -d "$(DESTDIR)$(DOCDIR)" "$(DESTDIR)$(DATADIR)/xdp429"
	cp -r docs/. "$(DESTDIR)$(DOCDIR)"
	cp -r $(INTEGRATIONS) "$(DESTDIR)$(DATADIR)/xdp429"
	chmod -R a+rX "$(DESTDIR)$(DOCDIR)" "$(DESTDIR)$(DATADIR)/xdp429"
	[ -e "$(RULES_FILE)" ] || install -D -m 644 packaging/xdp429.conf "$(RULES_FILE)"

# The rules and the saved state stay.
uninstall:
	rm -f "$(DESTDIR)$(SBINDIR)/xdp429" "$(DESTDIR)$(PREFIX)/lib/sysusers.d/xdp429.conf" \
		"$(DESTDIR)$(DATADIR)"/man/man8/xdp429.8 "$(DESTDIR)$(DATADIR)"/man/man5/xdp429.conf.5 \
		"$(DESTDIR)$(DATADIR)/bash-completion/completions/xdp429" "$(DESTDIR)$(ZSHDIR)/_xdp429" \
		$(UNITS:%="$(DESTDIR)$(UNITDIR)/%")
	rm -rf "$(DESTDIR)$(DOCDIR)" "$(DESTDIR)$(DATADIR)/xdp429"

# In a copy, since dpkg wants debian/ at the top and writes beside it.
deb:
	rm -rf $(BUILD)/deb
	mkdir -p $(DEB_SOURCE)
	cp -r Makefile CHANGELOG.md bpf docs include packaging packaging/debian user $(DEB_SOURCE)
	cd $(DEB_SOURCE) && env -u BUILD -u MAKEFLAGS dpkg-buildpackage --build=binary --no-sign
	mv $(BUILD)/deb/xdp429_$(VERSION)_*.deb $(BUILD)
	rm -rf $(BUILD)/deb
