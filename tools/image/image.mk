# `vmm image import` and `pull` run bin/vmm-image, so that vmm itself links none of its libraries.

PROGRAMS += $(BUILD)/bin/vmm-image

$(BUILD)/bin/vmm-image: $(call objects,$(wildcard tools/image/*.c)) $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) -pie $(LINK) $(LDFLAGS) $^ -larchive -lext2fs -lcom_err -lcrypto -lcurl $(LIBS) -o $@

$(BUILD)/fuzz/oci: $(patsubst %,$(BUILD)/fuzz/obj/tools/image/%.o,oci oci_json choice digest arch)
$(BUILD)/fuzz/oci: LIBS += -lcrypto
