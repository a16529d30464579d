# The unit tests that run several threads, under ThreadSanitizer.
TSAN := -O1 -g -fsanitize=thread
TSAN_TESTS := $(addprefix $(BUILD)/tsan/test_,loop mmio blk blk_rate vsock vsock_flow serial)
TSAN_SOURCES := $(wildcard vmm/base/*.c vmm/hw/*.c vmm/net/*.c devices/*.c devices/*/*.c \
	tests/unit/*_driver.c) tests/unit/backends.c

$(BUILD)/tsan/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(TSAN) -MMD -MP -c $< -o $@

$(BUILD)/tsan/obj/libtsan_tests.a: $(TSAN_SOURCES:%.c=$(BUILD)/tsan/obj/%.o)
	@rm -f $@ && $(AR) qcs $@ $^

$(TSAN_TESTS): $(BUILD)/tsan/%: $(BUILD)/tsan/obj/tests/unit/%.o $(BUILD)/tsan/obj/libtsan_tests.a
	$(CC) $(TSAN) $^ -lcmocka $(LIBS) -o $@

# Without address randomisation, which on recent kernels collides with the sanitizer's shadow.
.PHONY: tsan
tsan: $(TSAN_TESTS) ## Run the threaded unit tests under ThreadSanitizer
	@failed=0; for test in $^; do \
		TSAN_OPTIONS=halt_on_error=1 timeout 600 setarch -R $$test >$$test.log 2>&1; \
		case $$? in \
		0) echo "PASS $${test##*/}" ;; \
		77) echo "SKIP $${test##*/}" ;; \
		*) tail -n 60 $$test.log >&2; echo "FAIL $${test##*/}"; failed=1 ;; \
		esac; \
	done; exit $$failed

-include $(shell find $(BUILD)/tsan/obj -name '*.d' 2>/dev/null)
