/* An agent that says what the input says, whatever it is asked, and then closes its side. */
#pragma once

#include "guest/entry.h"
#include "tests/fuzz/fuzz.h"
#include "vmm/client/dialer.h"

struct agent_mock {
	struct dialer dialer;
	struct slice frames; /* as frames_of takes them */
	int socket;
};

void agent_mock_open(struct agent_mock *mock, struct slice frames);
void agent_mock_close(struct agent_mock *mock);

void put_entry(struct buf *frames, struct agent_entry entry);
/* A small tree with each kind of file, in the order of a walk. A scan has no data or hard links. */
void put_tree(struct buf *frames, bool is_scan);
