/* A short name for some texts. These are stored, so the way they are made never changes. */
#pragma once

#define FINGERPRINT_BYTES 16

struct fingerprint {
	char text[2 * FINGERPRINT_BYTES + 1];
};

/* The start of a SHA-256, in hex: of `first`, and unless `second` is NULL, of a NUL and that. */
struct fingerprint fingerprint_of(const char *first, const char *second);
