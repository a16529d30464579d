#include "tools/remote/options.h"

#include <stdio.h>

/* Moves *argv past the option's value, if that is a word of its own. */
static int take_option(const struct usage *usage, char ***argv, struct err *err)
{
	const char *word = **argv;
	size_t len = strcspn(word, "=");
	const struct remote_option *option = usage->options;

	while (option->name &&
	       (strlen(option->name) != len || strncmp(option->name, word, len) != 0))
		option++;
	if (!option->name)
		return err_set(err, EINVAL, "unknown option %.*s (see: vmm %s --help)",
			       (int)min_u64(len, 200), word, usage->command);
	if (option->flag) {
		*option->flag = true;
		return word[len] ? err_set(err, EINVAL, "%s takes no value", option->name) : 0;
	}

	const char *value = word[len] ? word + len + 1 : *++*argv;

	if (!value)
		return err_set(err, EINVAL, "%s needs a value (see: vmm %s --help)", option->name,
			       usage->command);
	if (option->take)
		return option->take(option->context, value, err);
	*option->value = value;
	return 0;
}

int options_parse(const struct usage *usage, char **argv, const char **operands, struct err *err)
{
	const char *synopsis = strchr(usage->help, ' ') + 1;
	bool takes_options = true;
	size_t count = 0;

	for (int rc; *argv; argv++) {
		if (!takes_options || **argv != '-') {
			if (count++ < usage->operand_count)
				operands[count - 1] = *argv;
		} else if (!strcmp(*argv, "--")) {
			takes_options = false;
		} else if (!strcmp(*argv, "--help") || !strcmp(*argv, "-h")) {
			fputs(usage->help, stdout);
			return 1;
		} else if ((rc = take_option(usage, &argv, err))) {
			return rc;
		}
	}
	if (count != usage->operand_count)
		return err_set(err, EINVAL, "usage: %.*s", (int)strcspn(synopsis, "\n"), synopsis);
	return 0;
}
