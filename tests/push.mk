# What the tests of push and pull need built.
$(BUILD)/fuzz/pushed: $(patsubst %,$(BUILD)/fuzz/obj/tools/remote/%.o,remote_manifest pieces)
$(BUILD)/fuzz/pushed: LIBS += -lzstd
