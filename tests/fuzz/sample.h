/* A small snapshot to start from, and the checksum that a mutated one needs. */
#pragma once

#include "snapshot/manifest.h"
#include "tests/fuzz/fuzz.h"

#define SAMPLE_DATA_PAGES 7

void sample_content(struct content *content);
/* Appends the fields of its manifest. */
void sample_manifest_body(struct buf *out);
/* Appends `body` behind a correct header. */
void manifest_from_body(struct slice body, struct buf *out);
