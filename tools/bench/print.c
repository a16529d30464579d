/* The report as text. */
#include "tools/bench/report.h"
#include "vmm/base/text.h"

#define NAME_COLUMNS 36

static void put_series(struct buf *out, const json_t *series, const json_t *result, int indent)
{
	buf_printf(out, "%*s%-*s %9.3f %9.3f  %s\n", indent, "", NAME_COLUMNS - indent,
		   text_of(series, "name"), number_of(series, "p50"), number_of(series, "p99"),
		   text_of(*text_of(series, "unit") ? series : result, "unit"));
}

static void put_size(struct buf *out, const json_t *result, const char *key, const char *what)
{
	json_int_t bytes = json_integer_value(json_object_get(result, key));

	if (bytes > 0)
		buf_printf(out, ", %s %s", format_size((uint64_t)bytes).text, what);
}

static void put_result(struct buf *out, const json_t *result)
{
	const json_t *item;
	size_t i;

	buf_printf(out, "\n");
	result_title(result, out);
	put_size(out, result, "sealed_bytes", "sealed");
	put_size(out, result, "transfer_bytes", "a run");
	if (number_of(result, "samples") > 0)
		buf_printf(out, " (n = %.0f)", number_of(result, "samples"));
	buf_printf(out, "\n");
	put_series(out, result, result, 2);
	json_array_foreach (json_object_get(result, "phases"), i, item)
		put_series(out, item, result, number_of(result, "transfer_bytes") > 0 ? 2 : 4);
	json_array_foreach (json_object_get(result, "notes"), i, item)
		buf_printf(out, "  %s\n", json_string_value(item) ?: "");
}

static void put_host(struct buf *out, const json_t *host)
{
	buf_printf(out, "Figures in ");
	host_summary(host, out);
	buf_printf(out, ".\n");
	if (json_is_true(json_object_get(host, "emulated")) && text_is(host, "unit", "ms"))
		buf_printf(out, "An emulated host's times say nothing about real ones: use vmm lab "
				"--count.\n");
}

static void put_omissions(struct buf *out, const json_t *list, const char *heading)
{
	const json_t *item;
	size_t i;

	json_array_foreach (list, i, item)
		buf_printf(out, "%s  %s (%s): %s\n", i ? "" : heading, text_of(item, "scenario"),
			   text_of(item, "workload"), text_of(item, "reason"));
}

static void put_targets(struct buf *out, const json_t *targets)
{
	const json_t *target;
	size_t i;

	json_array_foreach (targets, i, target)
		buf_printf(out, "%s  %-6s  %s: %.3g %s (%s %g)\n", i ? "" : "\nTargets\n",
			   json_is_true(json_object_get(target, "met")) ? "met" : "missed",
			   text_of(target, "name"), number_of(target, "value"),
			   text_of(target, "unit"), text_of(target, "bound"),
			   number_of(target, "limit"));
}

void report_as_text(const json_t *report, struct buf *out)
{
	SCOPED_BUF text = {0};
	const json_t *item;
	size_t i;

	buf_printf(&text, "Image %s, %s of memory, up to %.0f runs each.\n",
		   text_of(report, "image"), text_of(report, "memory"), number_of(report, "runs"));
	put_host(&text, json_object_get(report, "host"));
	json_array_foreach (json_object_get(report, "other_hosts"), i, item)
		put_host(&text, item);
	if (*text_of(report, "waived"))
		buf_printf(&text, "Without part of the jail: %s.\n", text_of(report, "waived"));
	buf_printf(&text, "\n%*s %9s %9s", NAME_COLUMNS, "", "p50", "p99");
	json_array_foreach (json_object_get(report, "results"), i, item)
		put_result(&text, item);
	put_omissions(&text, json_object_get(report, "skipped"), "\nSkipped\n");
	put_omissions(&text, json_object_get(report, "failed"), "\nFailed\n");
	put_targets(&text, json_object_get(report, "targets"));
	text_escape(out, buf_slice(&text), TEXT_LINES);
	out->failed |= text.failed;
}
