#include <stdio.h>
#include <stdlib.h>

#include "vmm/base/fd.h"
#include "vmm/cli/cli.h"

#define MAX_COLUMNS 12

int print_json(json_t *value, struct err *err)
{

	int failed = !value || json_dumpf(value, stdout, JSON_STYLE);

	json_decref(value);
	if (failed)
		return err_sys(err, value ? errno : ENOMEM, "cannot print the result");
	putchar('\n');
	return 0;
}

void report_phases(const struct sandbox *sandbox)
{
	const char *fd = getenv(PHASES_FD_VARIABLE);
	struct phases phases = sandbox->phases;

	phases.ended_ns[PHASE_PROGRAM] = program_started_ns;
	phase_end(&phases, PHASE_COMMAND);
	if (fd) /* a benchmark that hears nothing says so itself */
		ignore_failure(fd_write_all((int)strtol(fd, NULL, 10), &phases, sizeof(phases)));
}

void print_text(struct slice text, enum text_layout layout)
{
	SCOPED_BUF safe = {0};

	text_escape(&safe, text, layout);
	if (safe.len)
		fwrite(safe.data, 1, safe.len, stdout);
}

struct short_text format_age(uint64_t realtime_ns)
{
	uint64_t now = clock_ns(CLOCK_REALTIME);
	struct short_text age;

	snprintf(age.text, sizeof(age.text), "%.20s ago",
		 format_duration((now - min_u64(now, realtime_ns)) / NS_PER_S * 1000).text);
	return age;
}

void table_row(struct buf *table, const char *const *cells, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		text_escape(table, slice_of_str(cells[i][0] ? cells[i] : "-"), TEXT_ONE_LINE);
		buf_append(table, i + 1 < count ? "\t" : "\n", 1);
	}
}

static void lay_out(const struct buf *table, size_t *widths, bool print)
{
	size_t column = 0, width = 0;

	for (size_t at = 0; at < table->len; at++) {
		int c = table->data[at];

		if (c == '\t') {
			widths[column] = max_u64(widths[column], width);
			if (print)
				printf("%*s", (int)(widths[column] - width + 2), "");
			column = min_u64(column + 1, MAX_COLUMNS - 1);
			width = 0;
			continue;
		}
		if (print)
			putchar(c);
		width += (c & 0xc0) != 0x80; /* characters, not bytes */
		if (c == '\n')
			column = width = 0;
	}
}

int print_listing(const struct arguments *arguments, int rc, json_t *array, struct buf *table,
		  struct err *err)
{
	size_t widths[MAX_COLUMNS] = {0};

	if (!rc && arguments->json) {
		rc = print_json(json_incref(array), err);
	} else if (!rc) {
		lay_out(table, widths, false);
		lay_out(table, widths, true);
	}
	json_decref(array);
	buf_free(table);
	return rc;
}

int for_each_operand(struct client *client, const struct arguments *arguments, operand_fn *action)
{
	int status = 0;

	for (size_t i = 0; i < arguments->operands.count; i++) {
		struct err err;

		if (action(client, arguments->operands.word[i], &err))
			status = err_report(&err);
	}
	return status;
}
