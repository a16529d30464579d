/* As much XML as S3's listings and errors need. All of it is untrusted. */
#pragma once

#include "tools/remote/s3_place.h"

struct s3_entry {
	char key[S3_KEY_BYTES + 1], etag[128];
	uint64_t bytes;
	time_t modified; /* 0 if it does not say */
};

struct s3_page {
	struct slice rest;
	char token[4096]; /* empty on the last page */
};

/* The text of the first element of this name. -ENOENT or -EBADMSG leave `text` empty. */
int s3_xml_text(struct slice xml, const char *name, char *text, size_t capacity);

/* -EBADMSG unless it is a whole page of ListObjectsV2. The page borrows `xml`. */
MUST_CHECK int s3_page_open(struct s3_page *page, struct slice xml);
/* 1, 0 at the end, or -EBADMSG. */
MUST_CHECK int s3_page_next(struct s3_page *page, struct s3_entry *entry);
