/* Jansson values for what is not always a valid JSON string, or not always there. */
#pragma once

#include <jansson.h>

#include "vmm/base/buf.h"

/* ASCII only, so that no control character of a guest's reaches a terminal. */
#define JSON_STYLE (JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9))

/* A string of any bytes: those that are not UTF-8 become U+FFFD. */
json_t *json_text(struct slice text);
json_t *json_text_or_null(const char *text);
/* The value if it is a string that holds no NUL, and otherwise NULL. */
const char *json_c_string(const json_t *value);
json_t *json_count(uint64_t count);
json_t *json_count_or_null(uint64_t count); /* null for 0 */
json_t *json_time(uint64_t realtime_ns);    /* RFC 3339, or null for 0 */
