# The bucket's client, which vmm-serve links too.
S3_SOURCES := $(wildcard tools/remote/s3*.c) tools/remote/parallel.c tools/image/origin.c
S3_LIBS := -lcurl -lcrypto

e2e-inputs: $(if $(CROSS_COMPILE),,$(BUILD)/guests/s3-call seaweedfs)

$(BUILD)/guests/s3-call: $(call objects,tests/tools/s3_call.c $(S3_SOURCES)) $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(LINK) $(LDFLAGS) $^ $(S3_LIBS) $(LIBS) -o $@

.PHONY: seaweedfs
seaweedfs:
	@tools/setup/seaweedfs-path >/dev/null

# `vmm push` and the other commands for a bucket run bin/vmm-remote, so that vmm links no libcurl.
PROGRAMS += $(BUILD)/bin/vmm-remote

$(BUILD)/bin/vmm-remote: $(call objects,$(sort $(wildcard tools/remote/*.c) $(S3_SOURCES)) \
		tools/image/arch.c tools/image/digest.c) $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) -pie $(LINK) $(LDFLAGS) $^ $(S3_LIBS) -lzstd $(LIBS) -o $@
