#include "tools/serve/fleet/transfer.h"

#include "tools/serve/fleet/sealed.h"
#include "tools/serve/program.h"
#include "tools/serve/shape.h"
#include "vmm/base/text.h"

int transfer_push(const struct server *server, const char *what, const char *as,
		  char digest[DIGEST_BYTES], struct err *err)
{
	SCOPED_WORDS arguments = {0};
	SCOPED_BUF out = {0};

	words_add(&arguments, "push");
	words_add(&arguments, "--json");
	words_add(&arguments, "--as=%s", as);
	words_add(&arguments, "%s", what);
	words_add(&arguments, "%s", s3_url(fleet_bucket()));

	int rc = program_run_tied(server, &arguments, &out, err);
	json_auto_t *result = rc ? NULL : json_loadb((const char *)out.data, out.len, 0, NULL);
	const char *given = text_member(result, "digest");

	if (!given || text_copy(digest, DIGEST_BYTES, given))
		return rc ? rc : err_set(err, EIO, "vmm push gave no digest");
	return 0;
}

int transfer_pull(const struct server *server, const char *folder, const char *name,
		  const char *digest, struct err *err)
{
	SCOPED_WORDS arguments = {0};

	words_add(&arguments, "pull");
	words_add(&arguments, "--digest=%s", digest ? digest : "");
	words_add_texts(&arguments, &server->waivers);
	words_add(&arguments, "%s/%s/%s", s3_url(fleet_bucket()), folder, name);
	return program_run_tied(server, &arguments, NULL, err);
}
