/* What people give to --allow-file, --secret, --header and --ca. */
#include "tests/fuzz/fuzz.h"
#include "vmm/client/net_options.h"
#include "vmm/client/text_file.h"
#include "vmm/net/settings.h"

#define VALUE "pasted-by-mistake"

enum {
	ALLOW_FILE = 1,
	SECRET,
	CA_FILE,
};

static void try_allow_file(struct buf *bytes)
{
	SCOPED_BUF settings = {0};
	struct err err;

	if (net_parse_allow_file("file", text_file_decode(bytes), &settings, &err))
		check(!strncmp(err.text, "file, line ", strlen("file, line ")));
	else
		check(!net_settings_check(buf_slice(&settings), &err));
}

static void try_secret(struct buf *bytes)
{
	SCOPED_BUF settings = {0};
	SCOPED_BUF pasted = {0};
	struct err err;

	buf_append(bytes, "", 1);
	if (!net_parse_secret((const char *)bytes->data, &settings, &err))
		check(!fields_of(buf_slice(&settings)).bad);
	if (!net_parse_header((const char *)bytes->data, &settings, &err))
		check(!fields_of(buf_slice(&settings)).bad);
	buf_printf(&pasted, "KEY=" VALUE "%s", (const char *)bytes->data);
	check(net_parse_secret((const char *)pasted.data, &settings, &err));
	check(!strstr(err.text, VALUE));
	check(net_parse_header((const char *)pasted.data, &settings, &err));
	check(!strstr(err.text, VALUE));
}

/* What is kept has no block of another kind, and would be kept again. */
static void try_ca_file(struct buf *bytes)
{
	SCOPED_BUF pem = {0};
	SCOPED_BUF again = {0};
	struct err err;

	if (net_parse_certificates(text_file_decode(bytes), &pem, &err))
		return;
	check(!memmem(pem.data, pem.len, " KEY", strlen(" KEY")));
	check(!net_parse_certificates(buf_slice(&pem), &again, &err) && again.len == pem.len);
}

void fuzz_one(struct slice input)
{
	for (struct field field; field_next(&input, &field);) {
		SCOPED_BUF bytes = {0};

		buf_append(&bytes, field.value.data, field.value.len);
		if (field.tag == ALLOW_FILE)
			try_allow_file(&bytes);
		else if (field.tag == SECRET)
			try_secret(&bytes);
		else if (field.tag == CA_FILE)
			try_ca_file(&bytes);
	}
}

static void seed_text(uint16_t tag, const char *text)
{
	struct buf seed = {0};

	put_bytes(&seed, tag, text, strlen(text));
	seed_add(&seed);
}

void fuzz_seeds(void)
{
	static const uint8_t wide[] = {0xff, 0xfe, 'a', 0, '.', 0, 'b', 0, '\r', 0, '\n', 0};
	struct buf seed = {0};

	put_bytes(&seed, ALLOW_FILE, wide, sizeof(wide));
	seed_add(&seed);
	seed_text(ALLOW_FILE, "\xef\xbb\xbf# list\r\n *.example.com:443 # why\r\n\r\n10.0.0.0/8\r");
	seed_text(SECRET, "KEY@example.com, *.example.org:8443");
	seed_text(SECRET, "KEY=env:OTHER@example.com");
	seed_text(SECRET, "KEY=file:./a@b@example.com");
	seed_text(CA_FILE, "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"
			   "-----BEGIN CERTIFICATE-----\r\nAAA=\r\n-----END CERTIFICATE-----\r\n");
}
