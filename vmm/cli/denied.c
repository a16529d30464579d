#include "vmm/cli/denied.h"

#include <stdio.h>

#include "vmm/base/text.h"
#include "vmm/protocol/control.h"

#define MAX_LINES 8
#define SAFE_IN_A_SHELL "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.,:/"

static void put_word(struct buf *line, const char *word)
{
	bool is_plain = !word[strspn(word, SAFE_IN_A_SHELL)];

	buf_append(line, "'", !is_plain);
	for (; *word; word++)
		buf_append(line, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
	buf_append(line, "'", !is_plain);
}

static void print_denial(const struct exec_denial *denial)
{
	bool needs_brackets = denial->port && strchr(denial->host, ':');
	SCOPED_BUF line = {0};
	SCOPED_BUF safe = {0};

	buf_printf(&line, "vmm: denied %s%s%s", needs_brackets ? "[" : "", denial->host,
		   needs_brackets ? "]" : "");
	if (denial->port)
		buf_printf(&line, ":%u", denial->port);
	if (denial->fix[0]) {
		buf_printf(&line, " (allow it with: --allow ");
		put_word(&line, denial->fix);
		buf_printf(&line, ")");
	} else if (denial->reason[0]) {
		buf_printf(&line, " (%s)", denial->reason);
	}
	text_escape(&safe, buf_slice(&line), TEXT_ONE_LINE);
	if (safe.len)
		fprintf(stderr, "%.*s\n", (int)safe.len, (const char *)safe.data);
}

void print_denied(const struct exec_result *result, const char *sandbox)
{
	struct slice rest = buf_slice(&result->denied);
	size_t count = 0;
	bool has_fix = false;

	for (struct exec_denial denial; exec_next_denial(&rest, &denial);) {
		if (++count > MAX_LINES)
			continue;
		print_denial(&denial);
		has_fix |= denial.fix[0] != '\0';
	}
	if (count > MAX_LINES)
		fprintf(stderr, "vmm: denied %zu more%s (vmm audit lists them)\n",
			count - MAX_LINES, count >= CONTROL_MAX_DENIED ? " at least" : "");
	if (has_fix && sandbox)
		fprintf(stderr, "vmm: for this sandbox, use: vmm net --add %s --allow ...\n",
			sandbox);
}
