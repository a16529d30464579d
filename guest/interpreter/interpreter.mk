# The tree that goes into a guest, at /usr/local. Its modes go with it, so no umask may shape them.
INTERPRETER := $(BUILD)/lib/vmm/interpreter
INTERPRETER_FILES := $(INTERPRETER)/bin/py $(patsubst guest/interpreter/%,$(INTERPRETER)/lib/vmm-py/%,\
	$(wildcard guest/interpreter/*.py guest/interpreter/*/*.py))
PROGRAMS += $(INTERPRETER_FILES)

# Static and not position-independent, as the agent is: it needs nothing of the image.
$(INTERPRETER)/bin/py: $(call objects,$(wildcard guest/interpreter/*.c)) $(LIBRARY)
	@install -d -m 755 $(INTERPRETER) $(@D)
	$(CC) -static -no-pie $(LINK) $(LDFLAGS) -Wl,--build-id=none -s $^ -ljansson -o $@
	@chmod 755 $@

$(INTERPRETER)/lib/vmm-py/%.py: guest/interpreter/%.py
	@install -D -m 644 $< $@

.PHONY: interpreter
interpreter: ## Build the image `interpreter`: a warm Python with NumPy and matplotlib
	@tools/setup/interpreter-image $(BUILD)
