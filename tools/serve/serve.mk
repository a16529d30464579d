# `vmm serve` runs bin/vmm-serve, so that vmm itself links no HTTP or TLS library.
SERVE_SOURCES := $(filter-out %/main.c,$(wildcard tools/serve/*.c tools/serve/*/*.c))
SERVE_LIBS := -lmicrohttpd -lgnutls -lnettle -lhttp_parser $(S3_LIBS) $(LIBS)

PROGRAMS += $(BUILD)/bin/vmm-serve
INSTALL_FILES += tools/serve/vmm-serve.service:lib/systemd/user/vmm-serve.service
INSTALL_FILES += tools/serve/openapi.json:share/vmm/openapi.json

$(call objects,tools/serve/extension_routes.c): tools/serve/openapi.json

$(BUILD)/bin/vmm-serve: $(call objects,tools/serve/main.c $(SERVE_SOURCES) $(S3_SOURCES)) $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) -pie $(LINK) $(LDFLAGS) $^ $(SERVE_LIBS) -o $@
