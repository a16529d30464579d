# Each tests/fuzz/fuzz_NAME.c is a libFuzzer target; see docs/fuzzing.md.
FUZZ_CC ?= clang
FUZZ_SECONDS ?= 600
FUZZ_ALL := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_TARGETS ?= $(filter-out $(OTHER_ARCH)_%,$(FUZZ_ALL))
FUZZERS := $(addprefix $(BUILD)/fuzz/,$(FUZZ_TARGETS))
FUZZ_HELPERS := $(filter-out tests/fuzz/fuzz_%,$(wildcard tests/fuzz/*.c))
FUZZ_FLAGS := -fsanitize=fuzzer-no-link -w

fuzzed = $(patsubst %.c,$(BUILD)/fuzz/obj/%.o,$(1))

# Only the product's coverage should guide the search, and only its warnings are seen elsewhere.
$(BUILD)/fuzz/obj/tests/%.o: FUZZ_FLAGS := $(WARNINGS)
$(BUILD)/fuzz/obj/%.o: %.c
	@mkdir -p $(@D)
	$(FUZZ_CC) $(LANGUAGE) $(SANITIZERS) $(FUZZ_FLAGS) -MMD -MP -c $< -o $@

$(BUILD)/fuzz/obj/libfuzz.a: $(call fuzzed,$(LIBRARY_SOURCES) $(FUZZ_HELPERS))
	@rm -f $@ && $(AR) qcs $@ $^

# What tests/fuzz/keeper_rig.c stands in for.
$(addprefix $(BUILD)/fuzz/,control relay channel): FUZZ_LINK := $(addprefix -Xlinker --wrap=keeper_,\
	dial_guest send await begin_wake send_spare end pause snapshot rollback) -Xlinker --wrap=serve_bind

INSPECT_FUZZERS := $(BUILD)/fuzz/hello $(BUILD)/fuzz/http
$(INSPECT_FUZZERS): $(call fuzzed,$(INSPECT_SOURCES) tests/unit/inspect_rig.c)
$(INSPECT_FUZZERS): LIBS += $(GATEWAY_LIBS)

$(BUILD)/fuzz/entry: $(call fuzzed,tools/serve/file_entry.c)
$(BUILD)/fuzz/kernel_image: $(call fuzzed,vmm/kvm/arm64/image.c)
$(BUILD)/fuzz/keys: $(call fuzzed,tools/serve/keys.c)
$(BUILD)/fuzz/registry: $(call fuzzed,tools/image/challenge.c tools/image/reference.c)

$(FUZZERS): $(BUILD)/fuzz/%: $(call fuzzed,tests/fuzz/fuzz_%.c tests/fuzz/fuzz.c tests/fuzz/mutate.c) \
		$(BUILD)/fuzz/obj/libfuzz.a
	$(FUZZ_CC) $(SANITIZERS) -fsanitize=fuzzer $(FUZZ_LINK) $(filter %.o,$^) $(filter %.a,$^) \
		$(LIBS) -o $@

.PHONY: fuzzers fuzz fuzz-smoke
fuzzers: $(FUZZERS)

fuzz: fuzzers ## Run each fuzz target for FUZZ_SECONDS
	@tests/fuzz/run $(FUZZ_SECONDS) $(FUZZERS)

fuzz-smoke: fuzzers ## Run each fuzz target briefly, with a fixed seed
	@tests/fuzz/run smoke $(FUZZERS)

-include $(shell find $(BUILD)/fuzz/obj -name '*.d' 2>/dev/null)
