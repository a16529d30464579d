#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#define FOLDER_OPTION "--folder="

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

const char *fuzz_folder;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	signal(SIGPIPE, SIG_IGN);
	for (int i = 1; i < *argc; i++)
		if (!strncmp((*argv)[i], FOLDER_OPTION, strlen(FOLDER_OPTION)))
			fuzz_folder = (*argv)[i] + strlen(FOLDER_OPTION);
	if (fuzz_folder)
		fuzz_seeds();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_one((struct slice){data, size});
	return 0;
}

void seed_add(struct buf *seed)
{
	static unsigned count;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/corpus/seed-%u", fuzz_folder, count++);

	SCOPED_FD file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

	check(!seed->failed && !fd_write_all(file, seed->data, seed->len));
	buf_free(seed);
}

uint64_t take(struct slice *rest, size_t bytes)
{
	uint8_t value[8] = {0};
	size_t len = min_u64(bytes, rest->len);

	if (len) {
		memcpy(value, rest->data, len);
		*rest = (struct slice){rest->data + len, rest->len - len};
	}
	return load_le64(value);
}

void append(struct buf *out, uint64_t value, size_t bytes)
{
	uint8_t encoded[8];

	store_le64(encoded, value);
	buf_append(out, encoded, bytes);
}

void frames_of(struct slice record, struct buf *out)
{
	for (struct field field; field_next(&record, &field);) {
		if (field.tag == UNFRAMED)
			buf_append(out, field.value.data, field.value.len);
		else
			frame_put(out, field.tag, field.value);
	}
}

void socket_pair(int pair[2])
{
	check(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair));
}

void send_some(int socket, struct slice bytes)
{
	if (bytes.len)
		send(socket, bytes.data, bytes.len, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void receive_all(int socket, struct buf *out)
{
	static uint8_t chunk[64 * KIB];

	for (ssize_t got; (got = recv(socket, chunk, sizeof(chunk), MSG_DONTWAIT)) > 0;)
		if (out)
			buf_append(out, chunk, (size_t)got);
}
