# Each tests/unit/test_NAME.c is a cmocka program, built with ASan and UBSan. The other C files
# there are helpers that any of them may use. A NAME that starts with an architecture's is only
# for that one.
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(wildcard tests/unit/test_*.c))
UNIT_SOURCES ?= $(LIBRARY_SOURCES) \
	$(filter-out tests/unit/test_% tests/unit/inspect_rig.c,$(wildcard tests/unit/*.c))

$(BUILD)/san/libunit.a: $(call sanitized,$(UNIT_SOURCES))
	@rm -f $@ && $(AR) qcs $@ $^

# Only these programs pay for the gateway's libraries.
INSPECT_TESTS := $(filter $(BUILD)/unit/test_inspect%,$(UNIT_TESTS))
$(INSPECT_TESTS): $(call sanitized,$(INSPECT_SOURCES) tests/unit/inspect_rig.c)
$(INSPECT_TESTS): LIBS += $(GATEWAY_LIBS)

$(BUILD)/unit/test_filters: $(call sanitized,tools/seccomp/lists.c tools/seccomp/compile.c)
$(BUILD)/unit/test_filters: LIBS += -lseccomp

$(BUILD)/unit/test_registry_names: $(call sanitized,$(addprefix tools/image/,challenge.c origin.c reference.c))
$(BUILD)/unit/test_registry_names: LIBS += -lcurl

$(BUILD)/unit/%: $(BUILD)/san/tests/unit/%.o $(BUILD)/san/libunit.a
	@mkdir -p $(@D)
	$(CC) $(SANITIZERS) $(filter %.o,$^) $(filter %.a,$^) -lcmocka $(LIBS) -o $@
