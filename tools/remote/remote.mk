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
