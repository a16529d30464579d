/* The extraction of a tree, as the host and as the agent do it. Nothing beside it may change. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "guest/tree.h"
#include "tests/fuzz/agent_mock.h"
#include "vmm/client/copy.h"

static void copy_as_host(struct agent_mock *agent, const char *path)
{
	struct err err;

	check(copy_from_guest(&agent->dialer, "/top/.", path, NULL, &err) <= 0);
}

static void copy_as_agent(struct agent_mock *client, const char *path)
{
	const struct tree_destination destination = {
		.path = path, .owner = {getuid(), getgid()}, .trusted_sender = true};
	struct err err;
	struct agent_stream stream = {.fd = client->dialer.dial(client, &err)};

	check(tree_receive(&stream, &destination, FRAME_OK, &(struct tree_progress){0}, &err) <= 0);
	agent_stream_close(&stream);
}

void fuzz_one(struct slice input)
{
	SCOPED_FD folder = open(scratch_folder(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	SCOPED_FD outside = openat(folder, "outside", O_CREAT | O_RDONLY | O_CLOEXEC, 0600);
	struct agent_mock peer;
	struct stat found;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/copy", scratch_folder());
	agent_mock_open(&peer, input);
	/* The second copy meets the links that the first has left. */
	copy_as_agent(&peer, path);
	copy_as_host(&peer, path);
	agent_mock_close(&peer);

	size_t copies = !fstatat(folder, "copy", &found, AT_SYMLINK_NOFOLLOW);

	check(!fstat(outside, &found) && found.st_mode == (S_IFREG | 0600));
	check(!found.st_size && found.st_nlink == 1);
	check(!fstat(folder, &found) && found.st_mode == (S_IFDIR | 0700));
	check(empty_folder(folder, ".") == 1 + copies);
}

void fuzz_seeds(void)
{
	struct buf seed = {0};

	put_tree(&seed, false);
	seed_add(&seed);
	put_entry(&seed, (struct agent_entry){.name = "file", .type = FILE_REGULAR});
	put_str(&seed, AGENT_DATA, "data");
	put_bytes(&seed, FRAME_OK, "", 0);
	seed_add(&seed);
}
