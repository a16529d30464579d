/* Reading options. Names must be spelled in full, so a new option never breaks an old script. */
#include <stdio.h>
#include <stdlib.h>

#include "vmm/cli/cli.h"
#include "vmm/client/attach.h"
#include "vmm/client/net_options.h"
#include "vmm/jail/jail.h"

enum value_kind {
	VALUE_NONE,
	VALUE_TEXT,
	VALUE_LIST,
	VALUE_STEP, /* one list for several options, in their order */
	VALUE_COUNT,
	VALUE_SIZE,
	VALUE_DURATION,
	VALUE_LIMIT, /* a count that may be 0 */
	VALUE_RATE,  /* a size that may be 0, or end in "/s" */
	VALUE_FRACTION,
	VALUE_MECHANISMS,
};

#define AT(member) offsetof(struct arguments, member)

// clang-format off
static const struct option {
	unsigned group;
	char letter;
	const char *name;
	enum value_kind kind;
	size_t offset;
	const char *value_name, *help;
} options[] = {
	{OPTIONS_BUILD, 0, "from", VALUE_TEXT, AT(sandbox.from), "IMAGE", "the image to start from"},
	{OPTIONS_BUILD, 0, "run", VALUE_STEP, AT(steps), "COMMAND", "a step: run it with /bin/sh, as root unless the image or --user says otherwise"},
	{OPTIONS_BUILD, 0, "copy", VALUE_STEP, AT(steps), "HOST:GUEST", "a step: copy in a file, or a folder's contents"},
	{OPTIONS_BUILD, 0, "env", VALUE_STEP, AT(steps), "K=V", "a step: set a variable; a bare K takes its value from here"},
	{OPTIONS_BUILD, 0, "workdir", VALUE_STEP, AT(steps), "DIR", "a step: set the working directory, and make it"},
	{OPTIONS_BUILD, 0, "user", VALUE_STEP, AT(steps), "USER", "a step: set the user; '' returns to that of --from"},
	{OPTIONS_BUILD, 0, "chown", VALUE_STEP, AT(steps), "USER", "who owns what the next --copy makes (default: the user of --run)"},
	{OPTIONS_BUILD, 0, "chmod", VALUE_STEP, AT(steps), "MODE", "the octal mode of what the next --copy makes"},
	{OPTIONS_BUILD, 0, "interpreter", VALUE_STEP, AT(steps), NULL, "a step: add the Python interpreter py, and leave it running"},
	{OPTIONS_BUILD, 0, "rerun", VALUE_STEP, AT(steps), NULL, "take no step after this from the cache"},
	{OPTIONS_BUILD, 0, "title", VALUE_STEP, AT(steps), "TEXT", "show this in place of the steps that follow, up to the next --title"},
	{OPTIONS_BUILD, 0, "cache-scope", VALUE_TEXT, AT(cache_scope), "TEXT", "share cached steps only with builds that give the same text"},
	{OPTIONS_BUILD, 0, "no-cache", VALUE_NONE, AT(no_cache), NULL, "take no step at all from the cache"},
	{OPTIONS_BUILD, 0, "timeout", VALUE_DURATION, AT(timeout_ms), "TIME", "kill a --run after this long (default: never)"},
	{OPTIONS_BUILD, 0, "entrypoint", VALUE_LIST, AT(entrypoint_words), "WORD", "the next word of the image's ENTRYPOINT; '' for none"},
	{OPTIONS_BUILD, 0, "cmd", VALUE_LIST, AT(cmd), "WORD", "the next word of the image's CMD; '' for none"},
	{OPTIONS_BUILD, 0, "start", VALUE_TEXT, AT(start), "COMMAND", "leave this running in every sandbox; '' for nothing"},
	{OPTIONS_BUILD, 0, "ready", VALUE_TEXT, AT(ready), "COMMAND", "succeeds once that has warmed up"},
	{OPTIONS_BUILD, 0, "ready-timeout", VALUE_DURATION, AT(ready_ms), "TIME", "how long that may take (default 5m)"},
	{OPTIONS_SANDBOX, 0, "name", VALUE_TEXT, AT(sandbox.name), "NAME", "a name to use in place of the id; also the host name"},
	{OPTIONS_MACHINE, 0, "cpus", VALUE_COUNT, AT(sandbox.cpus), "N", "vCPUs, 1 to 32 (default 1)"},
	{OPTIONS_MACHINE, 0, "mem", VALUE_SIZE, AT(sandbox.memory), "SIZE", "memory, 64M to 64G (default 512M)"},
	{OPTIONS_SANDBOX | OPTIONS_POOL | OPTIONS_BUILD, 0, "disk", VALUE_SIZE, AT(sandbox.disk), "SIZE", "size of the disk, up to 1T (default 8G)"},
	{OPTIONS_MACHINE, 0, "kernel", VALUE_TEXT, AT(sandbox.kernel), "PATH", "an ELF, bzImage or arm64 Image kernel (default: the installed one)"},
	{OPTIONS_MACHINE, 0, "cpu-baseline", VALUE_TEXT, AT(cpu_baseline), "CPU", "x86-64-v2, -v3 or -v4, so that other hosts can run its snapshots (default: $" CPU_BASELINE_VARIABLE ", or host)"},
	{OPTIONS_UPDATE, 0, "mem", VALUE_RATE, AT(limits.memory), "SIZE", "memory, up to what it started with"},
	{OPTIONS_UPDATE, 0, "disk", VALUE_SIZE, AT(limits.disk), "SIZE", "size of the disk, which can only grow"},
	{OPTIONS_LIMITS, 0, "ttl", VALUE_DURATION, AT(limits.ttl_ms), "TIME", "remove the sandbox after this long"},
	{OPTIONS_LIMITS, 0, "idle-pause", VALUE_DURATION, AT(limits.idle_pause_ms), "TIME", "pause it after this long with no client"},
	{OPTIONS_LIMITS | OPTIONS_BUILD, 0, "cpu-limit", VALUE_FRACTION, AT(limits.millicpus), "CPUS", "host CPU that it may use, such as 0.5; needs cgroup v2"},
	{OPTIONS_LIMITS | OPTIONS_BUILD, 0, "pids", VALUE_LIMIT, AT(limits.pids), "N", "processes and threads that its commands may have"},
	{OPTIONS_LIMITS | OPTIONS_BUILD, 0, "disk-rate", VALUE_RATE, AT(limits.disk_rate), "SIZE", "bytes that it may read and write in a second"},
	{OPTIONS_LIMITS | OPTIONS_BUILD, 0, "net-rate", VALUE_RATE, AT(limits.net_rate), "SIZE", "bytes that it may send and receive in a second"},
	{OPTIONS_NETWORK, 0, "allow", VALUE_LIST, AT(allow), "RULE", "let it reach a name, *.name, address, CIDR or 'public', with optional :PORTS"},
	{OPTIONS_NETWORK, 0, "allow-file", VALUE_LIST, AT(allow_files), "FILE", "the same for each line of a file"},
	{OPTIONS_NETWORK, 0, "deny", VALUE_LIST, AT(deny), "RULE", "refuse this, whatever allows it"},
	{OPTIONS_NETWORK, 0, "ask", VALUE_TEXT, AT(ask), "PROGRAM", "have a program approve each connection that no rule covers"},
	{OPTIONS_NETWORK, 0, "secret", VALUE_LIST, AT(secrets), "NAME@HOST", "send $NAME to HOST in place of the guest's placeholder; or NAME=file:PATH@HOST"},
	{OPTIONS_NETWORK, 0, "header", VALUE_LIST, AT(headers), "NAME=env:VAR@HOST", "set that header in HTTPS requests to HOST; or NAME=file:PATH@HOST"},
	{OPTIONS_NETWORK, 0, "dns", VALUE_TEXT, AT(dns), "ADDR[:PORT]", "the DNS server to ask (default: the host's)"},
	{OPTIONS_NETWORK, 0, "ca", VALUE_LIST, AT(ca_files), "FILE", "also trust these PEM certificates for the hosts of secrets and headers"},
	{OPTIONS_NETWORK, 0, "tap", VALUE_TEXT, AT(tap), "NAME", "use this tap of yours, with no rules; only at the start"},
	{OPTIONS_NET_CHANGE, 0, "add", VALUE_NONE, AT(add), NULL, "add the rules to those that it has"},
	{OPTIONS_NET_CHANGE, 0, "clear", VALUE_NONE, AT(clear), NULL, "first drop every setting but published ports"},
	{OPTIONS_REMOVE, 0, "remove", VALUE_NONE, AT(remove), NULL, "stop publishing on the host's port that follows ID"},
	{OPTIONS_SANDBOX | OPTIONS_POOL, 0, "read-only", VALUE_NONE, AT(sandbox.policy.read_only), NULL, "a read-only root, with /tmp and the home in memory"},
	{OPTIONS_SANDBOX, 0, "protect", VALUE_LIST, AT(protect), "PATH", "keep a path from change; 'config' is shell and git settings"},
	{OPTIONS_SANDBOX, 0, "copy", VALUE_LIST, AT(copies), "HOST:GUEST", "first copy in a file, or a folder's contents; may be repeated"},
	{OPTIONS_SANDBOX | OPTIONS_POOL, 0, "attach", VALUE_LIST, AT(attach), "IMAGE:PATH", "mount an image there, shared and read-only; up to 8"},
	{OPTIONS_MACHINE, 0, "waive", VALUE_MECHANISMS, AT(sandbox.policy.waived), "LIST", "parts of the jail to do without: namespaces, landlock, seccomp"},
	{OPTIONS_POOL, 0, "min", VALUE_LIMIT, AT(min), "N", "how many to keep ready when it is idle (default 1)"},
	{OPTIONS_POOL, 0, "max", VALUE_COUNT, AT(max), "N", "how many it may keep ready under demand (default: as --min)"},
	{OPTIONS_POOL, 0, "foreground", VALUE_NONE, AT(foreground), NULL, "be the manager, until SIGTERM; for a service manager"},
	{OPTIONS_MCP, 0, "timeout", VALUE_DURATION, AT(timeout_ms), "TIME", "the longest that the model may let a command run; 0 for no limit (default 10m)"},
	{OPTIONS_MCP, 0, "max-output", VALUE_SIZE, AT(max_output), "SIZE", "text in one result, 1K to 1M (default 32K)"},
	{OPTIONS_MCP, 0, "max-forks", VALUE_LIMIT, AT(max_forks), "N", "forks at a time, up to 64 (default 8)"},
	{OPTIONS_MCP, 0, "max-checkpoints", VALUE_LIMIT, AT(max_checkpoints), "N", "checkpoints of each sandbox, up to 256 (default 16)"},
	{OPTIONS_BOOT, 0, "initrd", VALUE_TEXT, AT(initrd), "PATH", "an initramfs"},
	{OPTIONS_BOOT, 0, "disk", VALUE_LIST, AT(disks), "PATH", "a raw disk, written in place unless the file is read-only; up to 8"},
	{OPTIONS_BOOT, 0, "cmdline", VALUE_TEXT, AT(cmdline), "TEXT", "added to the kernel's command line"},
	{OPTIONS_STDIN, 'i', "interactive", VALUE_NONE, AT(interactive), NULL, "pass stdin on (otherwise the command's is empty)"},
	{OPTIONS_ENTRYPOINT, 0, "entrypoint", VALUE_TEXT, AT(entrypoint), "PROGRAM", "in place of the image's ENTRYPOINT and CMD; '' for none"},
	{OPTIONS_EXEC, 't', "tty", VALUE_NONE, AT(tty), NULL, "give the command a terminal"},
	{OPTIONS_EXEC, 'e', "env", VALUE_LIST, AT(env), "K=V", "set a variable; a bare K takes its value from here"},
	{OPTIONS_EXEC, 0, "cwd", VALUE_TEXT, AT(cwd), "DIR", "where it runs (default: the image's WORKDIR, or the user's home)"},
	{OPTIONS_USER, 'u', "user", VALUE_TEXT, AT(user), "USER", "a name or uid, with an optional :GROUP (default: the image's USER, or user)"},
	{OPTIONS_EXEC, 0, "timeout", VALUE_DURATION, AT(timeout_ms), "TIME", "kill it after this long; 0 for never (default 10m; never with -i, -t or -d)"},
	{OPTIONS_EXEC, 'd', "detach", VALUE_NONE, AT(detach), NULL, "return once it has started"},
	{OPTIONS_EXEC, 0, "atomic", VALUE_NONE, AT(atomic), NULL, "roll the sandbox back unless it exits with 0"},
	{OPTIONS_EXEC, 0, "no-net", VALUE_NONE, AT(no_net), NULL, "leave it only a loopback of its own"},
	{OPTIONS_EXEC, 0, "writable", VALUE_LIST, AT(writable), "DIR", "let it write only here; may be repeated"},
	{OPTIONS_NO_RESUME, 0, "no-resume", VALUE_NONE, AT(no_resume), NULL, "fail if the sandbox is paused"},
	{OPTIONS_FOLLOW, 'f', "follow", VALUE_NONE, AT(follow), NULL, "keep printing until the sandbox ends"},
	{OPTIONS_ALL, 0, "all", VALUE_NONE, AT(all), NULL, "every sandbox"},
	{OPTIONS_SYNC, 0, "sync", VALUE_NONE, AT(sync), NULL, "return only when it would survive a power cut"},
	{OPTIONS_COUNT, 'n', "count", VALUE_COUNT, AT(count), "N", "how many (default 1)"},
	{OPTIONS_COUNT, 0, "ttl", VALUE_DURATION, AT(limits.ttl_ms), "TIME", "remove them after this long (default: when the parent's --ttl ends)"},
	{OPTIONS_VERIFY, 0, "verify", VALUE_NONE, AT(verify), NULL, "also read every layer, and compare it with its checksum"},
	{OPTIONS_SIGNAL, 's', "signal", VALUE_TEXT, AT(signal), "SIGNAL", "a name or number (default TERM)"},
	{OPTIONS_JSON, 0, "json", VALUE_NONE, AT(json), NULL, "print the result as JSON"},
};
// clang-format on

static void print_help(const struct command *command)
{
	printf("Usage: vmm %s%s%s%s\n\n%s.\n", command->name,
	       command->options ? " [OPTION]..." : "", command->operands[0] ? " " : "",
	       command->operands, command->summary);
	if (command->details)
		printf("%s\n", command->details);
	if (command->options)
		puts("\nOptions:");
	for (const struct option *option = options; option < options + ARRAY_LEN(options);
	     option++) {
		char letter[] = {'-', option->letter, ',', '\0'};
		char form[32];

		if (!(option->group & command->options))
			continue;
		snprintf(form, sizeof(form), "--%s %s", option->name,
			 option->value_name ? option->value_name : "");
		printf("  %3s %-18s %s\n", option->letter ? letter : "", form, option->help);
	}
	printf("\nExample:\n  %s\n", command->example);
}

static int add_word(struct words *words, const char *word, struct err *err)
{
	const char **grown = reallocarray(words->word, words->count + 2, sizeof(*grown));

	if (!grown)
		return err_sys(err, ENOMEM, "cannot read the arguments");
	words->word = grown;
	grown[words->count++] = word;
	grown[words->count] = NULL;
	return 0;
}

static int parse_rate(const char *text, uint64_t *bytes)
{
	const char *per_second = strcasestr(text, "/s");
	size_t len = per_second && !per_second[2] ? (size_t)(per_second - text) : strlen(text);
	char size[64];

	return snprintf(size, sizeof(size), "%.*s", (int)len, text) >= (int)sizeof(size)
		       ? -EINVAL
		       : parse_size(size, bytes);
}

static const struct number_kind {
	int (*parse)(const char *text, uint64_t *value);
	bool may_be_zero;
	const char *wanted;
} number_kinds[] = {
	[VALUE_COUNT] = {parse_count, false, "a whole number from 1 up"},
	[VALUE_SIZE] = {parse_size, false, "a size such as 512M or 2G"},
	[VALUE_DURATION] = {parse_duration, true, "a time such as 30s, 5m or 1h"},
	[VALUE_LIMIT] = {parse_count, true, "a whole number"},
	[VALUE_RATE] = {parse_rate, true, "a size such as 512M or 2G"},
	[VALUE_FRACTION] = {parse_thousandths, true, "a number such as 0.5 or 2"},
};

static int store_number(const struct option *option, const char *text, uint64_t *number,
			struct err *err)
{
	const struct number_kind *kind = &number_kinds[option->kind];

	if (kind->parse(text, number) || (!*number && !kind->may_be_zero))
		return err_set(err, EINVAL, "--%s needs %s, not '%s'", option->name, kind->wanted,
			       text);
	return 0;
}

static int store_value(const struct option *option, const char *text, struct arguments *arguments,
		       struct err *err)
{
	void *place = (char *)arguments + option->offset;

	switch (option->kind) {
	case VALUE_NONE:
		*(bool *)place = true;
		return 0;
	case VALUE_TEXT:
		*(const char **)place = text;
		return 0;
	case VALUE_LIST:
		return add_word(place, text, err);
	case VALUE_STEP:
		return add_word(place, option->name, err) ? -ENOMEM
							  : add_word(place, text ? text : "", err);
	case VALUE_MECHANISMS:
		return mechanisms_parse(text, place, err);
	default:
		return store_number(option, text, place, err);
	}
}

struct parser {
	const struct command *command;
	struct arguments *arguments;
	char **next;
};

/* `attached` is what follows "--name=" or the option's letter, or NULL. */
static int take_option(struct parser *parser, const struct option *option, const char *attached,
		       struct err *err)
{
	if (!option->value_name && attached)
		return err_set(err, EINVAL, "--%s takes no value", option->name);
	if (option->value_name && !attached && !*parser->next)
		return err_set(err, EINVAL, "--%s needs a value: --%s %s", option->name,
			       option->name, option->value_name);
	if (option->value_name && !attached)
		attached = *parser->next++;
	return store_value(option, attached, parser->arguments, err);
}

static const struct option *find_option(const struct parser *parser, const char *name, size_t len,
					bool by_letter)
{
	for (const struct option *option = options; option < options + ARRAY_LEN(options); option++)
		if ((option->group & parser->command->options) &&
		    (by_letter ? option->letter == *name
			       : strlen(option->name) == len && !strncmp(option->name, name, len)))
			return option;
	return NULL;
}

static int unknown_option(const struct parser *parser, const char *word, struct err *err)
{
	return err_set(err, EINVAL, "vmm %s has no option %.*s (see: vmm %s --help)",
		       parser->command->name, (int)strcspn(word, "="), word, parser->command->name);
}

static int parse_option(struct parser *parser, const char *word, struct err *err)
{
	const struct option *option;

	if (word[1] == '-') {
		size_t len = strcspn(word + 2, "=");

		option = find_option(parser, word + 2, len, false);
		return option ? take_option(parser, option, word[len + 2] ? word + len + 3 : NULL,
					    err)
			      : unknown_option(parser, word, err);
	}
	for (const char *letter = word + 1; *letter; letter++) {
		if (!(option = find_option(parser, letter, 1, true)))
			return unknown_option(parser, word, err);
		if (option->kind != VALUE_NONE)
			return take_option(parser, option, letter[1] ? letter + 1 : NULL, err);
		ignore_failure(store_value(option, NULL, parser->arguments, err));
	}
	return 0;
}

static uint64_t limit_or_none(uint64_t limit)
{
	return limit == LIMIT_UNCHANGED ? 0 : limit;
}

static int read_network_options(struct arguments *arguments, struct err *err)
{
	const struct net_options given = {
		.allow = arguments->allow.word,
		.allow_files = arguments->allow_files.word,
		.deny = arguments->deny.word,
		.secrets = arguments->secrets.word,
		.headers = arguments->headers.word,
		.ca_files = arguments->ca_files.word,
		.ask = arguments->ask,
		.dns = arguments->dns,
		.tap = arguments->tap,
	};
	int rc = net_options_read(&given, &arguments->network, err);

	arguments->sandbox.network = buf_slice(&arguments->network);
	return rc;
}

static int read_cpu_baseline(struct arguments *arguments, struct err *err)
{
	struct sandbox_options *sandbox = &arguments->sandbox;
	const char *given = arguments->cpu_baseline, *usual = getenv(CPU_BASELINE_VARIABLE);

	sandbox->insists_on_baseline = given;
	if (given)
		return cpu_baseline_parse("--cpu-baseline", given, &sandbox->cpu_baseline, err);
	return usual && usual[0] ? cpu_baseline_parse(CPU_BASELINE_VARIABLE, usual,
						      &sandbox->cpu_baseline, err)
				 : 0;
}

/* The limits of a new sandbox are read by the same options as an update's. */
static int complete_sandbox_options(struct arguments *arguments, struct err *err)
{
	struct sandbox_options *sandbox = &arguments->sandbox;
	int rc = 0;

	sandbox->ttl_ms = limit_or_none(arguments->limits.ttl_ms);
	sandbox->idle_pause_ms = limit_or_none(arguments->limits.idle_pause_ms);
	sandbox->policy.millicpus = limit_or_none(arguments->limits.millicpus);
	sandbox->policy.pids = limit_or_none(arguments->limits.pids);
	sandbox->policy.disk_rate = limit_or_none(arguments->limits.disk_rate);
	sandbox->policy.net_rate = limit_or_none(arguments->limits.net_rate);
	for (size_t i = 0; !rc && i < arguments->protect.count; i++)
		rc = policy_protect(&sandbox->policy, arguments->protect.word[i], err);
	if (!rc && arguments->attach.count)
		rc = attach_parse(arguments->attach.word, &arguments->attachments, err);
	sandbox->attachments = buf_slice(&arguments->attachments);
	sandbox->copies = arguments->copies.word;
	sandbox->copy_user = arguments->user;
	return rc ? rc : read_network_options(arguments, err);
}

int parse_arguments(const struct command *command, char **argv, struct arguments *arguments,
		    struct err *err)
{
	struct parser parser = {command, arguments, argv};
	struct words *operands = &arguments->operands;
	bool options_ended = false;
	int rc = 0;

	arguments->limits = (struct limit_changes)NO_LIMIT_CHANGES;
	arguments->timeout_ms = arguments->min = arguments->max = NOT_GIVEN;
	arguments->max_forks = arguments->max_checkpoints = NOT_GIVEN;
	arguments->count = 1;
	while (!rc && *parser.next && !arguments->command) {
		const char *word = *parser.next++;

		if (!options_ended && !strcmp(word, "--")) {
			options_ended = true;
		} else if (!options_ended && (!strcmp(word, "--help") || !strcmp(word, "-h"))) {
			print_help(command);
			return 1;
		} else if (!options_ended && word[0] == '-' && word[1]) {
			rc = parse_option(&parser, word, err);
		} else if (command->takes_command && operands->count == command->max_operands) {
			arguments->command = (const char *const *)parser.next - 1;
		} else {
			rc = add_word(operands, word, err);
		}
	}
	if (!rc &&
	    (operands->count < command->min_operands || operands->count > command->max_operands ||
	     (command->takes_command && !command->command_is_optional && !arguments->command)))
		return err_set(err, EINVAL, "usage: vmm %s %s (see: vmm %s --help)", command->name,
			       command->operands, command->name);
	if (!rc && command->options & OPTIONS_MACHINE)
		rc = read_cpu_baseline(arguments, err);
	return rc ? rc : complete_sandbox_options(arguments, err);
}
