/* A peer's folder and its processes. */
#include <fcntl.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <linux/if_tun.h>

#include "tools/bench/peer.h"
#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/client/tap.h"

#define MAX_WORDS 256
#define LOG_SHOWN_BYTES 400

/*
 * In the lab, opening a file outside /scratch waits for 9p, and the wait would be counted. So the
 * program, its loader and its libraries are copied.
 */
static const char staging[] = "set -e; cp \"$1\" program; mkdir lib\n"
			      "libraries=$(ldd \"$1\" | grep -o '/[^ ]*') || exit 0\n"
			      "cp $libraries lib; mv lib/ld-* loader";

/* Bubblewrap's root may be a mount, or have folders that cannot be written. */
static const char emptying[] = "! mountpoint -q root || umount root; chmod -R u+rwX .; rm -rf ./*";

static int find_program(const char *name, struct file_path *found)
{
	if (name[0] == '/')
		return text_copy(found->text, sizeof(found->text), name);
	for (const char *folder = getenv("PATH") ?: ""; *folder; folder += *folder == ':') {
		int len = (int)strcspn(folder, ":");

		snprintf(found->text, sizeof(found->text), "%.*s/%s", len, folder, name);
		if (folder[0] == '/' && !check_executable(found->text))
			return 0;
		folder += len;
	}
	return -ENOENT;
}

int peer_open(struct peer *peer, struct bench *bench, const char *name, const char *program,
	      struct err *err)
{
	*peer = (struct peer){.bench = bench, .name = name};
	peer->dir = peer->log = peer->user_namespace = peer->net_namespace = -1;
	peer->control = peer->watch = peer->woken = -1;
	if (find_program(program, &peer->program))
		return err_set(err, ESKIPPED, "there is no %s on PATH", program);

	int len = snprintf(peer->folder.text, PATH_MAX, "%s/peer-XXXXXX", bench->scratch.text);

	if (len >= PATH_MAX || !mkdtemp(peer->folder.text) ||
	    (peer->dir = open(peer->folder.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
	    (peer->log = openat(peer->dir, "log", O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600)) <
		    0)
		return err_sys(err, errno, "cannot make a folder for %s", name);
	peer->is_staged = getenv("VMM_LAB");
	return peer->is_staged ? peer_shell(peer, staging, peer->program.text, err) : 0;
}

static void quote_log(const struct peer *peer, struct err *err)
{
	char end[LOG_SHOWN_BYTES + 1] = "";
	off_t size = lseek(peer->log, 0, SEEK_END);
	struct err cause = *err;

	if (size > 0 && pread(peer->log, end, LOG_SHOWN_BYTES,
			      size - (off_t)min_u64((uint64_t)size, LOG_SHOWN_BYTES)) > 0)
		err_format(err, 0, "%s; the output ends: %s", cause.text, end);
}

int peer_close(struct peer *peer, int rc, struct err *err)
{
	struct err ignored; /* the benchmark's whole folder goes at the end anyway */

	peer_stop(peer);
	if (rc && rc != -ESKIPPED)
		quote_log(peer, err);
	if (peer->log >= 0)
		ignore_failure(peer_shell(peer, emptying, "", &ignored));
	if (peer->dir >= 0)
		rmdir(peer->folder.text);
	fd_close(&peer->dir);
	fd_close(&peer->log);
	fd_close(&peer->watch);
	fd_close(&peer->user_namespace);
	fd_close(&peer->net_namespace);
	return rc;
}

/* Stops once the namespaces are ready to be opened. The tap stays down, so it carries nothing. */
static _Noreturn void hold_tap(void)
{
	struct ifreq request = {.ifr_name = PEER_TAP, .ifr_flags = IFF_TAP | IFF_NO_PI};
	struct err ignored; /* the status carries the cause */

	if (unshare(CLONE_NEWNET | (geteuid() ? CLONE_NEWUSER : 0)))
		_exit(errno);

	int tap = tap_open_device(&ignored);

	if (tap < 0 || ioctl(tap, TUNSETIFF, &request) || ioctl(tap, TUNSETPERSIST, 1))
		_exit(tap < 0 ? -tap : errno);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	raise(SIGSTOP);
	_exit(0);
}

static int open_namespace(pid_t pid, const char *kind, int *fd)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/ns/%s", pid, kind);
	*fd = open(path, O_RDONLY | O_CLOEXEC);
	return *fd < 0 ? -errno : 0;
}

int peer_make_tap(struct peer *peer, struct err *err)
{
	pid_t holder = fork();
	int status, rc;

	if (!holder)
		hold_tap();
	if (holder < 0 || waitpid(holder, &status, WUNTRACED) < 0)
		return err_sys(err, errno, "cannot make a tap");
	if (!WIFSTOPPED(status))
		return err_sys(err, WEXITSTATUS(status), "cannot make a tap in a new namespace");
	rc = geteuid() ? open_namespace(holder, "user", &peer->user_namespace) : 0;
	if (!rc)
		rc = open_namespace(holder, "net", &peer->net_namespace);
	kill(holder, SIGKILL);
	waitpid(holder, NULL, 0);
	return rc ? err_sys(err, rc, "cannot open the tap's namespace") : 0;
}

struct spawn {
	const struct peer *peer;
	const char *const *argv;
	int inherited, user_namespace, net_namespace; /* each may be -1 */
	int code;
};

static int enter_and_exec(void *context)
{
	struct spawn *spawn = context;
	const struct peer *peer = spawn->peer;
	int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
	bool failed = dup2(null, STDIN_FILENO) < 0 || dup2(peer->log, STDOUT_FILENO) < 0 ||
		      dup2(peer->log, STDERR_FILENO) < 0 || fchdir(peer->dir) ||
		      (spawn->inherited >= 0 && fcntl(spawn->inherited, F_SETFD, 0)) ||
		      (spawn->user_namespace >= 0 && setns(spawn->user_namespace, CLONE_NEWUSER)) ||
		      (spawn->net_namespace >= 0 && setns(spawn->net_namespace, CLONE_NEWNET));

	if (!failed && !prctl(PR_SET_PDEATHSIG, SIGKILL))
		execv(spawn->argv[0], (char *const *)spawn->argv);
	spawn->code = errno;
	_exit(127);
}

/* Shares our memory until the exec, as does the posix_spawn that launches vmm. */
static int spawn_process(struct spawn spawn, pid_t *pid, struct err *err)
{
	static _Alignas(16) char stack[64 * KIB];
	pid_t child = clone(enter_and_exec, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD,
			    &spawn);

	if (child < 0)
		return err_sys(err, errno, "cannot start a process");
	if (spawn.code) {
		waitpid(child, NULL, 0);
		return err_sys(err, spawn.code, "cannot run %s", spawn.argv[0]);
	}
	*pid = child;
	return 0;
}

static int wait_for_success(pid_t *pid, const char *name, struct err *err)
{
	int status;

	if (waitpid(*pid, &status, 0) < 0)
		return err_sys(err, errno, "cannot wait for %s", name);
	*pid = 0;
	if (status)
		return err_set(err, ECHILD, "%s failed with status %d", name,
			       WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
	return 0;
}

int peer_launch(struct peer *peer, const char *const *arguments, int inherited, struct err *err)
{
	const char *argv[MAX_WORDS] = {"./loader", "--inhibit-cache", "--library-path", "lib"};
	size_t count = peer->is_staged && !faccessat(peer->dir, "loader", F_OK, 0) ? 4 : 0;

	argv[count++] = peer->is_staged ? "./program" : peer->program.text;
	while (*arguments && count < MAX_WORDS - 1)
		argv[count++] = *arguments++;
	argv[count] = NULL;
	if (*arguments)
		return err_set(err, E2BIG, "the command has too many words for %s", peer->name);
	return spawn_process(
		(struct spawn){peer, argv, inherited, peer->user_namespace, peer->net_namespace, 0},
		&peer->pid, err);
}

int peer_wait(struct peer *peer, struct err *err)
{
	return wait_for_success(&peer->pid, peer->name, err);
}

void peer_stop(struct peer *peer)
{
	if (peer->pid > 0) {
		kill(peer->pid, SIGKILL);
		waitpid(peer->pid, NULL, 0);
	}
	peer->pid = 0;
	if (peer->vmm && peer->vmm->clean_up)
		peer->vmm->clean_up(peer);
	fd_close(&peer->control);
	fd_close(&peer->woken);
	buf_free(&peer->unread);
}

int peer_shell(struct peer *peer, const char *script, const char *argument, struct err *err)
{
	const char *const argv[] = {"/bin/sh", "-c", script, "sh", argument, NULL};
	pid_t pid;
	int rc = spawn_process((struct spawn){peer, argv, -1, -1, -1, 0}, &pid, err);

	if (rc || (rc = wait_for_success(&pid, "a script", err)))
		return err_wrap(err, rc, "cannot set up %s", peer->name);
	return 0;
}

int peer_use_image(struct peer *peer, const char *script, struct err *err)
{
	SCOPED_FD image = open_raw_image(peer->bench, err);
	char path[64];

	if (image < 0)
		return image;
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", getpid(), image);
	return peer_shell(peer, script, path, err);
}

int peer_read_control(struct peer *peer, struct err *err)
{
	uint8_t *room = buf_reserve(&peer->unread, PAGE_BYTES);
	int rc =
		room ? fd_wait(peer->control, POLLIN, deadline_after_ms(PEER_SILENCE_MS)) : -ENOMEM;
	ssize_t len = rc ? 0 : read(peer->control, room, PAGE_BYTES);

	if (len <= 0)
		return err_sys(err, rc ?: len ? errno : EPIPE, "%s did not answer", peer->name);
	peer->unread.len += (size_t)len;
	return 0;
}

void peer_note_version(struct peer *peer, struct result *result)
{
	char line[128] = "";
	struct err ignored; /* the figures stand without it */

	if (ftruncate(peer->log, 0) ||
	    peer_launch(peer, (const char *const[]){"--version", NULL}, -1, &ignored) ||
	    peer_wait(peer, &ignored) || pread(peer->log, line, sizeof(line) - 1, 0) <= 0)
		return;
	result_note(result, "%.*s.", (int)strcspn(line, "\n"), line);
}
