/* The report: one JSON document, from which the text and the chart are drawn. */
#pragma once

#include "tools/bench/bench.h"

/* report.c. NULL if an option is not UTF-8. */
json_t *report_new(const struct bench *bench);
/* `list` is "skipped" or "failed". */
void report_add_omission(json_t *report, const char *list, const char *scenario,
			 const char *workload, const char *reason);
/* Adds one report to *report, which may be NULL. A later result replaces its like. */
void report_merge(json_t **report, json_t *later);
MUST_CHECK int report_merge_file(json_t **report, const char *path, struct err *err);

/* A member of a report that may have come from a file: "" or 0 if it is missing. */
const char *text_of(const json_t *object, const char *key);
double number_of(const json_t *object, const char *key);
bool text_is(const json_t *object, const char *key, const char *text);
/* Whether the two were measured on the same image and machine, and in the same unit. */
bool results_compare(const json_t *a, const json_t *b);
/* Such as "restore, python" or "disk, 4 KiB random read". Not escaped. */
void result_title(const json_t *result, struct buf *title);
/* One line about a host. Not escaped. */
void host_summary(const json_t *host, struct buf *line);

/* host.c */
json_t *describe_host(void);

/* targets.c: sets the report's "targets", and the "target" of each headline that has one. */
void targets_judge(json_t *report);

/* print.c and chart.c */
void report_as_text(const json_t *report, struct buf *out);
void report_as_svg(const json_t *report, struct buf *out);
