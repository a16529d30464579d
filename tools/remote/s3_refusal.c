/* What a store's refusals mean, and what to do about each. */
#include <stdio.h>
#include <stdlib.h>

#include "tools/remote/s3_request.h"
#include "tools/remote/s3_xml.h"

#define MAX_SKEW_S 300 /* the strictest stores allow this much */
#define CHECK_KEY "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the credentials file"

struct word {
	char text[64];
};

/* Only single words are ever shown: a store's sentences may quote the request, token and all. */
static struct word word_of(const char *text)
{
	struct word word = {0};

	if (!text[strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-.")])
		snprintf(word.text, sizeof(word.text), "%s", text);
	return word;
}

static struct word field_of(const struct s3_reply *reply, const char *name)
{
	struct word raw;

	s3_xml_text(slice_of_str(reply->complaint), name, raw.text, sizeof(raw.text));
	return word_of(raw.text);
}

bool s3_refusal_may_pass(const struct s3_reply *reply)
{
	if (s3_succeeded(reply))
		return false;

	struct word code = field_of(reply, "Code");

	return reply->status == 408 || reply->status == 429 ||
	       (reply->status >= 500 && reply->status != 501) ||
	       !strcmp(code.text, "ConditionalRequestConflict") ||
	       !strcmp(code.text, "OperationAborted") || !strcmp(code.text, "RequestTimeout");
}

static int explain_denial(const struct s3_reply *reply, const char *code, struct err *err)
{
	long long ahead_s = reply->date > 0 ? (long long)(time(NULL) - reply->date) : 0;

	if (!strcmp(code, "RequestTimeTooSkewed") || llabs(ahead_s) > MAX_SKEW_S)
		return err_set(
			err, EACCES,
			"this host's clock is %lld s %s the store's, which refuses the request "
			"(set the clock, as with NTP)",
			llabs(ahead_s), ahead_s < 0 ? "behind" : "ahead of");
	if (strstr(code, "Token"))
		return err_set(
			err, EACCES,
			"the store refuses the session token: %s (renew AWS_SESSION_TOKEN, or "
			"the credentials file)",
			code);
	if (!strcmp(code, "AccessDenied"))
		return err_set(
			err, EACCES,
			"the store denies access (the key needs s3:ListBucket, s3:GetObject, "
			"s3:PutObject and s3:DeleteObject)");
	return err_set(err, EACCES, "the store refuses the credentials: %s (" CHECK_KEY ")",
		       *code ? code : "no reason given");
}

int s3_explain_refusal(const struct s3 *bucket, const struct s3_reply *reply, struct err *err)
{
	const struct s3_place *place = &bucket->place;
	struct word code = field_of(reply, "Code");
	struct word region = reply->region[0] ? word_of(reply->region) : field_of(reply, "Region");
	bool is_moved = reply->status / 100 == 3;

	if (!strcmp(code.text, "NoSuchKey"))
		return err_set(err, ENOENT, "there is no such object");
	if (!strcmp(code.text, "NoSuchBucket"))
		return err_set(
			err, ENXIO,
			"the store at %s has no bucket '%s' (create it, or check the name and "
			"AWS_ENDPOINT_URL)",
			place->origin.authority, place->name);
	if ((is_moved || reply->status == 400) && region.text[0] &&
	    strcmp(region.text, place->region) != 0)
		return err_set(err, EREMOTE,
			       "the bucket is not in the region %s (set AWS_REGION=%s)",
			       place->region, region.text);
	if (is_moved)
		return err_set(err, EREMOTE,
			       "the store at %s redirects elsewhere (check AWS_REGION and "
			       "AWS_ENDPOINT_URL)",
			       place->origin.authority);
	if (reply->status == 401 || reply->status == 403 || strstr(code.text, "Token") ||
	    !strcmp(code.text, "RequestTimeTooSkewed"))
		return explain_denial(reply, code.text, err);
	if (reply->status == 412)
		return err_set(err, ESTALE, "another writer came first");
	return err_set(err, reply->status == 501 ? ENOTSUP : EIO, "the store at %s answers %ld %s",
		       place->origin.authority, reply->status,
		       code.text[0] ? code.text
				    : "(check that AWS_ENDPOINT_URL is an S3 endpoint)");
}
