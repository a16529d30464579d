/* Small text files as editors and shells save them: with a BOM, in UTF-16, with any line ending. */
#pragma once

#include "vmm/base/buf.h"

/*
 * Makes plain ASCII or UTF-8 of the bytes, in place, with LF for each line ending. What UTF-16 has
 * beyond ASCII becomes a control character.
 */
struct slice text_file_decode(struct buf *bytes);
/* Takes the first line off `rest`, without its ending. */
bool text_next_line(struct slice *rest, struct slice *line);
/* Without the white space around it. */
struct slice text_trim(struct slice text);
