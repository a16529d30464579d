# The gateway is its own program, so that vmm itself links no TLS, DNS or HTTP library.
GATEWAY_SOURCES := $(filter-out %/main.c,$(wildcard tools/gateway/*.c))
GATEWAY_LIBS := -lssl -lcrypto -lcares -lhttp_parser

PROGRAMS += $(BUILD)/bin/vmm-gateway

$(BUILD)/bin/vmm-gateway: $(call objects,tools/gateway/main.c $(GATEWAY_SOURCES)) $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) -pie $(LINK) $(LDFLAGS) $^ $(GATEWAY_LIBS) -pthread -o $@
