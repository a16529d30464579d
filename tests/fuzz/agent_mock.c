#include "tests/fuzz/agent_mock.h"

#include <sys/socket.h>

static int dial(void *context, struct err *err)
{
	struct agent_mock *mock = context;
	SCOPED_BUF bytes = {0};
	int pair[2];

	(void)err;
	socket_pair(pair);
	frames_of(mock->frames, &bytes);
	send_some(pair[0], buf_slice(&bytes));
	shutdown(pair[0], SHUT_WR);
	fd_close(&mock->socket);
	mock->socket = pair[0];
	return pair[1];
}

void agent_mock_open(struct agent_mock *mock, struct slice frames)
{
	*mock = (struct agent_mock){{dial, mock}, frames, -1};
}

void agent_mock_close(struct agent_mock *mock)
{
	fd_close(&mock->socket);
}

void put_entry(struct buf *frames, struct agent_entry entry)
{
	SCOPED_BUF frame = {0};

	entry.mode = 0755;
	entry.mtime_ns = NS_PER_S;
	agent_entry_put(&frame, &entry);
	put_bytes(frames, AGENT_ENTRY, frame.data + FRAME_HEADER_BYTES,
		  frame.len - FRAME_HEADER_BYTES);
}

void put_tree(struct buf *frames, bool is_scan)
{
	static const struct agent_entry tree[] = {
		{.name = "top", .type = FILE_DIRECTORY},
		{.name = "a", .type = FILE_DIRECTORY, .depth = 1},
		{.name = "b", .type = FILE_REGULAR, .depth = 2, .link = 1, .size = 4},
		{.name = "b", .type = FILE_SYMLINK, .depth = 1, .target = "../outside"},
		{.name = "c", .type = FILE_SYMLINK, .depth = 1, .target = ".."},
		{.name = "d", .type = FILE_FIFO, .depth = 1},
		{.name = "e", .type = FILE_HARD_LINK, .depth = 1, .link = 1},
		{.name = "f", .type = FILE_DIRECTORY, .depth = 1},
		{.name = "outside", .type = FILE_REGULAR, .depth = 2},
	};

	for (size_t i = 0; i < ARRAY_LEN(tree); i++) {
		if (!is_scan || tree[i].type != FILE_HARD_LINK)
			put_entry(frames, tree[i]);
		if (!is_scan && tree[i].type == FILE_REGULAR)
			put_bytes(frames, AGENT_DATA, "data", 4);
	}
	IN_FIELD (frames, FRAME_OK)
		put_u64(frames, TAG_SKIPPED, 0);
}
