# `make help` lists the targets.
VERSION := 0.1.0

include tools/toolchain.mk

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wformat=2 -Wvla -Wstrict-prototypes \
	-Wmissing-prototypes -Wundef -Wimplicit-fallthrough
# With one kind of char everywhere, what the tests and fuzzers show of a parser holds on both.
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -I. -DVMM_VERSION='"$(VERSION)"' \
	$(if $(filter arm64,$(ARCH)),-fsigned-char)
HARDENING := -fPIE -fstack-protector-strong -fstack-clash-protection -U_FORTIFY_SOURCE \
	-D_FORTIFY_SOURCE=2
LINK := -Wl,-z,relro,-z,now,--gc-sections
# Only where the C library can unpack them, glibc 2.36 and later, and the linker can pack them.
PACK_RELOCATIONS = $(shell $(CC) -E -dM -include elf.h -x c /dev/null | grep DT_RELR >/dev/null && \
	$(LD) --help | grep pack-relative-relocs >/dev/null && echo -Wl,-z,pack-relative-relocs)
SANITIZERS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
sanitized = $(patsubst %.c,$(BUILD)/san/%.o,$(1))

# Everything but the main files. Programs link it as an archive, and so take only what they use.
FILTERS := $(BUILD)/gen/filters.c
LIBRARY_SOURCES := $(FILTERS) $(filter-out %/main.c,$(wildcard vmm/*/*.c vmm/kvm/$(ARCH)/*.c devices/*.c \
	devices/*/*.c snapshot/*.c guest/*.c tools/mcp/*.c))
LIBRARY := $(BUILD)/obj/libvmm.a
LIBS := -luring -ljansson -lmd -lresolv -lz $(if $(filter arm64,$(ARCH)),-lfdt) -pthread

PROGRAMS := $(BUILD)/bin/vmm $(BUILD)/lib/vmm/agent.cpio

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:

$(BUILD)/obj/%.o: %.c | $(TOOLCHAIN)
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(HARDENING) -ffunction-sections $(CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/san/%.o: %.c | $(TOOLCHAIN)
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(SANITIZERS) -MMD -MP -c $< -o $@

$(LIBRARY): $(call objects,$(LIBRARY_SOURCES))
	@rm -f $@ && $(AR) qcs $@ $^

# Static, because the dynamic loader would be on the timed path of every command.
# Linked from objects, whose order keeps each folder's code together; see the script for why.
$(BUILD)/bin/vmm: vmm/cli/layout.ld \
		$(call objects,vmm/cli/main.c $(filter-out guest/%,$(LIBRARY_SOURCES))) $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) -static-pie $(LINK) $(PACK_RELOCATIONS) $(LDFLAGS) -T $^ $(LIBS) -o $@

include $(wildcard guest/*.mk guest/*/*.mk kernel-config/*.mk tools/*/*.mk tests/*.mk)

.PHONY: all clean
all: $(PROGRAMS) ## Build the programs (the default)

clean: ## Remove the build folder
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj $(BUILD)/san -name '*.d' 2>/dev/null)
