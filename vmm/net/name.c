/* Host names. */
#include <errno.h>

#include "vmm/net/address.h"
#include "vmm/net/scan.h"

#define LABEL_MAX_BYTES 63

static bool is_label(struct slice label)
{
	if (!label.len || label.len > LABEL_MAX_BYTES)
		return false;
	for (size_t i = 0; i < label.len; i++) {
		if (!scan_is_word(label.data[i]) && label.data[i] != '-')
			return false;
	}
	return true;
}

/* inet_aton and URL parsers take 2130706433, 0x7f.1 and 0177.0.0.1 for addresses. */
static bool reads_as_number(struct slice label)
{
	bool hexadecimal = scan_skip(&label, "0x");

	for (size_t i = 0; i < label.len; i++) {
		uint8_t c = scan_lower(label.data[i]);

		if (!scan_is_digit(c) && !(hexadecimal && c >= 'a' && c <= 'f'))
			return false;
	}
	return true;
}

int host_name_parse(struct slice text, struct host_name *name)
{
	if (text.len && text.data[text.len - 1] == '.')
		text.len--;
	if (!text.len || text.len >= sizeof(name->text))
		return -EINVAL;

	struct slice rest = text;
	struct slice label;

	do {
		label = scan_until(&rest, ".");
		if (!is_label(label))
			return -EINVAL;
	} while (scan_skip(&rest, "."));
	if (reads_as_number(label))
		return -EINVAL;

	struct host_name folded = {""};

	for (size_t i = 0; i < text.len; i++)
		folded.text[i] = (char)scan_lower(text.data[i]);
	*name = folded;
	return 0;
}
