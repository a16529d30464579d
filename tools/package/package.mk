# `make install`, `make uninstall` and `make deb`; see docs/install.md.
#
# What PROGRAMS has in bin and lib is installed at the same path under PREFIX. Other .mk files add to:
#   INSTALL_FILES    SOURCE:DESTINATION, the latter relative to PREFIX; @PREFIX@ in it is replaced
#   USERNS_PROGRAMS  the programs that make user namespaces, for the AppArmor profile

PREFIX ?= /usr/local
DEB_VERSION ?= $(VERSION)

INSTALL_FILES += tools/package/completion.bash:share/bash-completion/completions/vmm
USERNS_PROGRAMS += vmm vmm-gateway vmm-bench
STATIC_LIBRARIES = c gcc http_parser $(patsubst -l%,%,$(filter -l%,$(LIBS)))

# The build folder is an installation too, and Ubuntu needs a profile for it.
PROGRAMS += $(BUILD)/share/vmm/apparmor-profile

$(BUILD)/share/vmm/apparmor-profile: tools/package/apparmor-profile $(wildcard tools/*/*.mk)
	@mkdir -p $(@D)
	@$< "$$(realpath $(BUILD))" $(USERNS_PROGRAMS) >$@

# Unlike `make kernel`, this does not always run: under sudo it would miss the user's cache.
$(BUILD)/lib/vmm/kernel-lean.source: $(wildcard kernel-config/*.config kernel-config/hot-symbols*)
	@kernel-config/build-lean $(@D)

PACKAGE_VARIABLES = BUILD='$(BUILD)' VERSION='$(VERSION)' CC='$(CC)' SYSROOT='$(SYSROOT)' \
	NATIVE_BUILD='$(NATIVE_BUILD)' \
	BUILT_FILES='$(patsubst $(BUILD)/%,%,$(filter $(BUILD)/bin/% $(BUILD)/lib/%,$(PROGRAMS)))' \
	INSTALL_FILES='$(INSTALL_FILES)' USERNS_PROGRAMS='$(USERNS_PROGRAMS)' \
	STATIC_LIBRARIES='$(STATIC_LIBRARIES)'

.PHONY: installable install uninstall deb
install uninstall: export PREFIX := $(PREFIX)
install uninstall: export DESTDIR := $(DESTDIR)

installable: all $(BUILD)/lib/vmm/kernel-lean.source

# The manual pages are the programs' own --help.
installable: $(if $(CROSS_COMPILE),native-programs)

install: installable ## Install under PREFIX (default /usr/local), inside DESTDIR if that is set
	@$(PACKAGE_VARIABLES) tools/package/install

uninstall: ## Remove what make install put under PREFIX
	@tools/package/install --remove

deb: installable ## Make a Debian package in the build folder
	@$(PACKAGE_VARIABLES) tools/package/make-deb '$(DEB_VERSION)'
