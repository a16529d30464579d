#include "tools/bench/report.h"

#include <fcntl.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define REPORT_MAX_BYTES (16 * MIB)
#define MAX_RESULTS 2000
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

json_t *report_new(const struct bench *bench)
{
	return json_pack("{s:o, s:s?, s:s, s:s, s:s, s:I, s:[], s:[], s:[]}", "host",
			 describe_host(), "waived", bench->waived, "image", bench->image, "memory",
			 bench->memory, "cpus", bench->cpus, "runs", (json_int_t)bench->runs,
			 "results", "skipped", "failed");
}

void report_add_omission(json_t *report, const char *list, const char *scenario,
			 const char *workload, const char *reason)
{
	SCOPED_BUF text = {0};

	text_escape(&text, slice_of_str(reason), TEXT_ONE_LINE);
	json_array_append_new(json_object_get(report, list),
			      json_pack("{s:s, s:s, s:s%}", "scenario", scenario, "workload",
					workload, "reason", text.len ? (char *)text.data : "",
					text.len));
}

const char *text_of(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key)) ?: "";
}

double number_of(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

bool text_is(const json_t *object, const char *key, const char *text)
{
	return !strcmp(text_of(object, key), text);
}

static bool agree_on(const json_t *a, const json_t *b, const char *const *keys)
{
	for (; *keys; keys++)
		if (!text_is(a, *keys, text_of(b, *keys)) ||
		    number_of(a, *keys) != number_of(b, *keys))
			return false;
	return true;
}

bool results_compare(const json_t *a, const json_t *b)
{
	return agree_on(a, b,
			(const char *const[]){"workload", "image", "memory", "cpus", "waived",
					      "unit", NULL}) &&
	       json_is_true(json_object_get(a, "emulated")) ==
		       json_is_true(json_object_get(b, "emulated"));
}

void result_title(const json_t *result, struct buf *title)
{
	uint64_t dirty = (uint64_t)json_integer_value(json_object_get(result, "dirty_bytes"));
	const char *subject = text_of(result, "subject");

	buf_printf(title, "%s", text_of(result, "scenario"));
	if (strcmp(subject, "vmm") != 0 && !strstr(text_of(result, "scenario"), subject) &&
	    !strstr(text_of(result, "variant"), subject))
		buf_printf(title, ", %s", subject);
	if (*text_of(result, "variant"))
		buf_printf(title, ", %s", text_of(result, "variant"));
	if (!text_is(result, "workload", "true"))
		buf_printf(title, ", %s", text_of(result, "workload"));
	if (dirty)
		buf_printf(title, ", %s dirtied", format_size(dirty).text);
	if (number_of(result, "depth") > (text_is(result, "scenario", "restore") ? 0 : 1))
		buf_printf(title, ", depth %.0f", number_of(result, "depth"));
}

void host_summary(const json_t *host, struct buf *line)
{
	bool emulated = json_is_true(json_object_get(host, "emulated"));
	bool virtual = json_is_true(json_object_get(host, "virtual"));

	buf_printf(line, "%s on %s host: %.0f x %s, Linux %s", text_of(host, "unit"),
		   emulated  ? "an emulated"
		   : virtual ? "a virtual"
			     : "a real",
		   number_of(host, "cpus"),
		   *text_of(host, "cpu") ? text_of(host, "cpu") : text_of(host, "arch"),
		   text_of(host, "kernel"));
}

/* An older report says these once, and not in each result. */
static void complete_result(json_t *result, const json_t *report)
{
	const json_t *host = json_object_get(report, "host");
	json_t *usual = json_pack(
		"{s:s, s:s, s:s, s:s, s:s, s:s, s:O?, s:O?, s:s}", "subject", "vmm", "workload",
		"true", "unit", text_of(host, "unit"), "image", text_of(report, "image"), "memory",
		text_of(report, "memory"), "cpus", text_of(report, "cpus"), "waived",
		json_object_get(report, "waived"), "emulated", json_object_get(host, "emulated"),
		"clock", text_of(host, "unit"));

	json_object_update_missing(result, usual);
	json_decref(usual);
}

static void merge_result(json_t *results, json_t *result)
{
	static const char *const keys[] = {"scenario",    "subject", "variant", "name",
					   "dirty_bytes", "depth",   NULL};
	const json_t *earlier;
	size_t i;

	json_array_foreach (results, i, earlier) {
		if (agree_on(earlier, result, keys) && results_compare(earlier, result)) {
			json_array_set(results, i, result);
			return;
		}
	}
	json_array_append(results, result);
}

static json_t *list_in(json_t *report, const char *key)
{
	if (!json_is_array(json_object_get(report, key)))
		json_object_set_new(report, key, json_array());
	return json_object_get(report, key);
}

static void merge_host(json_t *report, json_t *host)
{
	static const char *const keys[] = {"unit", "cpu", "cpus", "kernel", NULL};
	const json_t *known;
	size_t i;

	json_array_foreach (json_object_get(report, "other_hosts"), i, known)
		if (agree_on(known, host, keys))
			return;
	if (!agree_on(json_object_get(report, "host"), host, keys))
		json_array_append(list_in(report, "other_hosts"), host);
}

static void merge(json_t *report, json_t *saved)
{
	json_t *item;
	size_t i;

	json_array_foreach (json_object_get(saved, "results"), i, item)
		merge_result(list_in(report, "results"), item);
	merge_host(report, json_object_get(saved, "host"));
	json_array_foreach (json_object_get(saved, "other_hosts"), i, item)
		merge_host(report, item);
	json_array_extend(list_in(report, "skipped"), json_object_get(saved, "skipped"));
	json_array_extend(list_in(report, "failed"), json_object_get(saved, "failed"));
}

void report_merge(json_t **report, json_t *later)
{
	if (*report)
		merge(*report, later);
	else
		*report = json_incref(later);
}

static int check_saved(json_t *saved, const char *path, struct err *err)
{
	json_t *results = json_object_get(saved, "results"), *result;
	bool sound = json_is_array(results) && *text_of(json_object_get(saved, "host"), "unit");
	size_t i;

	json_array_foreach (results, i, result) {
		sound &= *text_of(result, "scenario") &&
			 json_is_number(json_object_get(result, "p50"));
		complete_result(result, saved);
	}
	if (!sound)
		return err_set(err, EINVAL, "%s is not a report (vmm bench --output writes one)",
			       path);
	if (json_array_size(results) > MAX_RESULTS)
		return err_set(err, E2BIG, "%s has more than %d results", path, MAX_RESULTS);
	return 0;
}

int report_merge_file(json_t **report, const char *path, struct err *err)
{
	SCOPED_BUF text = {0};
	json_error_t fault;
	int rc = file_read(AT_FDCWD, path, &text, REPORT_MAX_BYTES);

	if (rc)
		return err_sys(err, rc, "cannot read %s", path);
	if (text.len >= 3 && !memcmp(text.data, BYTE_ORDER_MARK, 3))
		buf_consume(&text, 3);

	json_t *saved = json_loadb(text.len ? (char *)text.data : "", text.len, 0, &fault);

	if (!saved)
		return err_set(err, EINVAL, "%s is not JSON: line %d: %s", path, fault.line,
			       fault.text);
	if (!(rc = check_saved(saved, path, err)))
		report_merge(report, saved);
	json_decref(saved);
	return rc;
}
