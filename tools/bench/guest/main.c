/*
 * What the benchmark copies into a guest:
 *
 *     disk FILE BYTES RUNS          prints nanoseconds: a first write, then four passes a run
 *     ask SOCKET QUESTION ANSWER    fails unless a Unix socket gives that answer
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tools/bench/guest/disk.h"

static uint64_t block[LARGE_BLOCK / sizeof(uint64_t)] __attribute__((aligned(PAGE_BYTES)));

static _Noreturn void fail(const char *what)
{
	perror(what);
	exit(1);
}

/* Xorshift, from a fixed seed, so that every VMM is given the same requests. */
static uint64_t next_random(void)
{
	static uint64_t state = 1;

	state ^= state << 13;
	state ^= state >> 7;
	state ^= state << 17;
	return state;
}

static void time_pass(int file, const struct disk_pass *pass, uint64_t bytes)
{
	uint64_t began = monotonic_ns(), size = pass->block_bytes;

	for (uint64_t i = 0; i < disk_pass_requests(pass, bytes); i++) {
		off_t offset = (off_t)((pass->random ? next_random() % (bytes / size) : i) * size);
		ssize_t done = pass->writes ? pwrite(file, block, size, offset)
					    : pread(file, block, size, offset);

		if (done != (ssize_t)size)
			fail(pass->name);
	}
	printf("%" PRIu64 "\n", monotonic_ns() - began);
}

static int disk(const char *path, uint64_t bytes, uint64_t runs)
{
	int file = open(path, O_RDWR | O_CREAT | O_TRUNC | O_DIRECT | O_CLOEXEC, 0600);

	if (file < 0 || unlink(path))
		fail(path);
	for (size_t i = 0; i < ARRAY_LEN(block); i++)
		block[i] = next_random();
	time_pass(file, &disk_passes[0], bytes);
	for (uint64_t i = 0; i < runs * ARRAY_LEN(disk_passes); i++)
		time_pass(file, &disk_passes[i % ARRAY_LEN(disk_passes)], bytes);
	return close(file);
}

static int ask(const char *path, const char *question, const char *expected)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	int server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	char answer[64] = "";

	memcpy(address.sun_path, path, strnlen(path, sizeof(address.sun_path) - 1));
	if (server < 0 || connect(server, (struct sockaddr *)&address, sizeof(address)) ||
	    write(server, question, strlen(question)) < 0 ||
	    read(server, answer, sizeof(answer) - 1) < 0)
		fail(path);
	return write(STDOUT_FILENO, answer, strlen(answer)) < 0 || strcmp(answer, expected) != 0;
}

int main(int argc, char **argv)
{
	if (argc == 5 && !strcmp(argv[1], "ask"))
		return ask(argv[2], argv[3], argv[4]);
	if (argc == 5 && !strcmp(argv[1], "disk"))
		return disk(argv[2], strtoull(argv[3], NULL, 10), strtoull(argv[4], NULL, 10));
	return 2;
}
