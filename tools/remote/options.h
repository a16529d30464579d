/* The command lines of vmm-remote. */
#pragma once

#include "vmm/base/err.h"

/* It has one of `flag`, `value` and `take`. A value follows an equals sign, or is the next word. */
struct remote_option {
	const char *name;
	bool *flag;
	const char **value;
	int (*take)(void *context, const char *value, struct err *err);
	void *context;
};

struct usage {
	const char *command;
	const char *help;                    /* its first line gives the usage */
	const struct remote_option *options; /* up to one with no name */
	size_t operand_count;
};

/* Returns 1 if it has printed the help. */
MUST_CHECK int options_parse(const struct usage *usage, char **argv, const char **operands,
			     struct err *err);
