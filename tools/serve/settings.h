/* The command line of `vmm serve`. */
#pragma once

#include "tools/serve/server.h"

#define DEFAULT_LISTEN "127.0.0.1:8790"

struct settings {
	struct server server;
	const char *listen, *keys, *certificate, *private_key, *cpu_baseline;
	const char *add_key, *key_name;
	bool print_env;
};

/* `settings` starts as zeros. Returns 1 if it has printed the help. */
MUST_CHECK int settings_parse(int argc, char **argv, struct settings *settings, struct err *err);
