# What the tests of the bucket's client need built.
S3_PARSERS := tools/remote/s3_place.c tools/remote/s3_xml.c tools/image/origin.c

$(BUILD)/unit/test_s3_names: $(call sanitized,$(S3_PARSERS) tools/remote/marks.c)
$(BUILD)/fuzz/listing: $(patsubst %.c,$(BUILD)/fuzz/obj/%.o,$(S3_PARSERS))
$(BUILD)/unit/test_s3_names $(BUILD)/fuzz/listing: LIBS += -lcurl
