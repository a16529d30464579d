/*
 * s3-call URL PATIENCE_MS: the bucket's client, for tests. Each line of input is a call, as a JSON
 * array, and each line of output its result.
 */
#include <stdio.h>
#include <stdlib.h>

#include "tools/remote/s3.h"
#include "vmm/base/json.h"

static int add_key(void *context, const char *key, const struct s3_stamp *stamp)
{
	return json_array_append_new(context, json_pack("[sII]", key, (json_int_t)stamp->bytes,
							(json_int_t)stamp->age_s));
}

static json_t *call(struct s3 *bucket, const json_t *words)
{
	const char *verb = json_string_value(json_array_get(words, 0)) ?: "";
	const char *key = json_string_value(json_array_get(words, 1)) ?: "";
	const char *text = json_string_value(json_array_get(words, 2));
	const char *condition = json_string_value(json_array_get(words, 3));
	json_t *keys = json_array();
	struct s3_stamp stamp = {0};
	SCOPED_BUF body = {0};
	struct err err = {0};
	int rc;

	if (!strcmp(verb, "head"))
		rc = s3_head(bucket, key, &stamp, &err);
	else if (!strcmp(verb, "get"))
		rc = s3_get(bucket, key, &body, 2 * MIB, &stamp, &err);
	else if (!strcmp(verb, "put"))
		rc = s3_put(bucket, key, slice_of_str(text ?: ""), condition, &stamp, &err);
	else if (!strcmp(verb, "delete"))
		rc = s3_delete(bucket, key, &err);
	else if (!strcmp(verb, "list"))
		rc = s3_list(bucket, key, text, add_key, keys, &err);
	else
		rc = s3_check_conditions(bucket, &err);
	return json_pack("{sisosososssIsI}", "errno", -rc, "error",
			 json_text(slice_of_str(rc ? err.text : "")), "body",
			 json_text(buf_slice(&body)), "keys", keys, "etag", stamp.etag, "bytes",
			 (json_int_t)stamp.bytes, "age", (json_int_t)stamp.age_s);
}

int main(int argc, char **argv)
{
	struct s3 *bucket;
	struct err err = {"usage: s3-call URL PATIENCE_MS"};

	if (argc != 3 || s3_open(&bucket, argv[1], strtoull(argv[2], NULL, 10), &err))
		return err_report(&err);
	for (json_t *words; (words = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL));) {
		json_t *result = call(bucket, words);

		json_dumpf(result, stdout, JSON_STYLE);
		printf("\n");
		fflush(stdout);
		json_decref(result);
		json_decref(words);
	}
	s3_close(bucket);
	return 0;
}
