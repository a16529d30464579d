# The part of the gateway that needs no socket, for its tests and fuzzers.
INSPECT_SOURCES := $(patsubst %,tools/gateway/%.c,authority hello http http_head inspect secrets \
	tls tls_roots tls_util)
