/* What the commands share: their arguments, and how results are printed. */
#pragma once

#include "vmm/base/json.h"
#include "vmm/base/text.h"
#include "vmm/client/limits.h"
#include "vmm/client/start.h"

#define NOT_GIVEN UINT64_MAX

/* Strings from argv, followed by NULL. */
struct words {
	size_t count;
	const char **word;
};

struct arguments {
	struct words operands;
	const char *const *command; /* what follows the operands of run and exec */

	struct sandbox_options sandbox;
	struct limit_changes limits;
	struct words env, disks, protect, writable, copies, attach;
	struct words allow, allow_files, deny, secrets, headers, ca_files;
	const char *ask, *dns, *tap;
	struct buf network;     /* the settings that those make, which `sandbox` borrows */
	struct buf attachments; /* the same, from `attach` */
	const char *cwd, *user, *initrd, *cmdline, *signal, *entrypoint, *cpu_baseline;
	struct words steps; /* of a build: each option's name, and then its value */
	struct words entrypoint_words, cmd;
	const char *start, *ready;
	uint64_t ready_ms;
	const char *cache_scope;
	bool no_cache;
	uint64_t timeout_ms, count, min, max;
	uint64_t max_output, max_forks, max_checkpoints;
	bool interactive, tty, detach, atomic, no_net;
	bool json, all, sync, verify, follow, add, clear, remove, foreground, no_resume;
};

enum option_group {
	OPTIONS_MACHINE = 1 << 0,
	OPTIONS_SANDBOX = 1 << 1,
	OPTIONS_EXEC = 1 << 2,
	OPTIONS_STDIN = 1 << 3,
	OPTIONS_USER = 1 << 4,
	OPTIONS_JSON = 1 << 5,
	OPTIONS_BOOT = 1 << 6,
	OPTIONS_ALL = 1 << 7,
	OPTIONS_SYNC = 1 << 8,
	OPTIONS_COUNT = 1 << 9,
	OPTIONS_VERIFY = 1 << 10,
	OPTIONS_SIGNAL = 1 << 11,
	OPTIONS_LIMITS = 1 << 12,
	OPTIONS_UPDATE = 1 << 13,
	OPTIONS_FOLLOW = 1 << 14,
	OPTIONS_NETWORK = 1 << 15,
	OPTIONS_NET_CHANGE = 1 << 16,
	OPTIONS_REMOVE = 1 << 17,
	OPTIONS_POOL = 1 << 18,
	OPTIONS_ENTRYPOINT = 1 << 19,
	OPTIONS_BUILD = 1 << 20,
	OPTIONS_MCP = 1 << 24,
	OPTIONS_NO_RESUME = 1 << 21,
};

struct command {
	const char *name; /* one word, or two */
	const char *operands, *summary, *details, *example;
	unsigned options;
	unsigned min_operands, max_operands;
	bool takes_command, command_is_optional;
	bool needs_no_store;
	bool is_timed; /* its cost must not grow with the number of sandboxes */
	/* Returns the exit status, or a negative errno with `err` set. */
	int (*run)(struct client *client, const struct arguments *arguments, struct err *err);
	/* In place of `run`: a program beside this one that takes over, from the second word on. */
	const char *helper;
};

extern const struct command command_run, command_create, command_exec, command_ps, command_attach,
	command_kill, command_cp, command_ls, command_inspect, command_logs, command_rm, command_gc,
	command_snapshot, command_snapshot_ls, command_snapshot_rm, command_snapshot_export,
	command_snapshot_import, command_rollback, command_fork, command_pause, command_resume,
	command_diff, command_image_build, command_image_ls, command_image_rm, command_boot,
	command_doctor, command_update, command_stats, command_audit, command_net, command_port,
	command_pool, command_pool_ls, command_pool_rm, command_mcp;

/* When main began. */
extern uint64_t program_started_ns;

/* options.c. `arguments` starts as zeros. Returns 1 if it has printed the help. */
MUST_CHECK int parse_arguments(const struct command *command, char **argv,
			       struct arguments *arguments, struct err *err);

/* output.c */
/* Prints it and releases it. */
MUST_CHECK int print_json(json_t *value, struct err *err);
/* Tells a benchmark, if one is listening, how the start of this sandbox went. */
void report_phases(const struct sandbox *sandbox);
/* Prints untrusted text with its control characters spelled out. */
void print_text(struct slice text, enum text_layout layout);
/* "12s ago" */
struct short_text format_age(uint64_t realtime_ns);

/* Rows of cells, printed in aligned columns. Each cell ends with a tab, each row with a newline. */
void table_row(struct buf *table, const char *const *cells, size_t count);
#define TABLE_ROW(table, ...)                                                                      \
	table_row(table, (const char *const[]){__VA_ARGS__},                                       \
		  sizeof((const char *const[]){__VA_ARGS__}) / sizeof(char *))
/* Unless `rc` is a failure, prints one of the two, as --json asks. Releases both. */
MUST_CHECK int print_listing(const struct arguments *arguments, int rc, json_t *array,
			     struct buf *table, struct err *err);

/* Applies `action` to every operand, reporting each failure, and returns the exit status. */
typedef int operand_fn(struct client *client, const char *operand, struct err *err);
int for_each_operand(struct client *client, const struct arguments *arguments, operand_fn *action);
