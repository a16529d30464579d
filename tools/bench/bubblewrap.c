/* The cost of no VM at all: the command among the image's files, with every namespace unshared. */
#include <unistd.h>

#include "tools/bench/peer.h"

#define MAX_WORDS 200

/*
 * Unpacking needs no privilege, but takes the lab a minute. So there the image is mounted, if it
 * has the folders that bubblewrap mounts over.
 */
static const char unpacking[] =
	"set -e; PATH=$PATH:/usr/sbin:/sbin; mkdir root\n"
	"if [ \"$VMM_LAB\" ] && mount -t ext4 -o loop,ro \"$1\" root; then\n"
	"  ls -d root/proc root/dev root/tmp && exit; umount root\n"
	"fi\n"
	"debugfs -R 'rdump / root' \"$1\"\n"
	"mkdir -p root/proc root/dev root/tmp; sync -f .";

static int run_once(struct peer *peer, struct result *result, struct err *err)
{
	// clang-format off
	const char *arguments[MAX_WORDS] = {
		"--unshare-all", "--new-session", "--die-with-parent", "--ro-bind", "root", "/",
		"--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--chdir", "/", "--clearenv",
		"--setenv", "PATH", "/usr/local/bin:/usr/bin:/bin", "--"};
	// clang-format on
	size_t count = 0;

	while (arguments[count])
		count++;
	for (const char *const *word = peer->bench->command; *word; word++) {
		if (count == MAX_WORDS - 1)
			return err_set(err, E2BIG, "the command has too many words for bubblewrap");
		arguments[count++] = *word;
	}
	usleep(SETTLE_US);

	uint64_t began = monotonic_ns();
	int rc = peer_launch(peer, arguments, -1, err) ?: peer_wait(peer, err);

	if (!rc && result)
		result_add(result, "launch to first result", monotonic_ns() - began);
	return rc;
}

static int time_runs(struct peer *peer, struct err *err)
{
	struct result *result = result_begin(peer->bench, "with process start");
	int rc = peer_use_image(peer, unpacking, err);

	result->subject = peer->name;
	/* The first warms the page cache. */
	for (uint64_t run = 0; !rc && run <= peer->bench->runs; run++)
		rc = run_once(peer, run ? result : NULL, err);
	if (rc)
		return rc;
	peer_note_version(peer, result);
	result_note(result,
		    "It shares the host's kernel, and has no seccomp filter and no cgroup.");
	return 0;
}

int bubblewrap_measure(struct bench *bench, struct err *err)
{
	struct peer peer;

	if (bench->workload->prepare)
		return err_set(err, ESKIPPED, "bubblewrap has no snapshots, which %s needs",
			       bench->workload->name);

	int rc = peer_open(&peer, bench, "bubblewrap", "bwrap", err) ?: time_runs(&peer, err);

	return peer_close(&peer, rc, err);
}
