/*
 * The sockets are abstract: they need no writable folder, and vanish with their process. They have
 * no permissions either, so each end checks who the other is.
 */
#include "guest/interpreter/server.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "guest/interpreter/protocol.h"
#include "vmm/base/fd.h"

#define SCRIPT_FROM_PROGRAM "/../lib/vmm-py/serve.py"

struct address {
	struct sockaddr_un un;
	socklen_t len;
};

/* Returns a new socket, and the address to use it with. */
static int open_socket(const char *context, struct address *address, struct err *err)
{
	const char *name = getenv("VMM_PY_SERVER");

	if (name && (strlen(name) > PY_MAX_NAME_BYTES || strchr(name, '/')))
		return err_set(err, EINVAL,
			       "VMM_PY_SERVER must have at most %d bytes, and no slash",
			       PY_MAX_NAME_BYTES);
	*address = (struct address){.un.sun_family = AF_UNIX};

	int len = snprintf(address->un.sun_path + 1, sizeof(address->un.sun_path) - 1,
			   "vmm-py.%u.%u.%s/%.*s", geteuid(), getegid(), name ? name : "",
			   PY_MAX_NAME_BYTES + 1, context ? context : "");
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	address->len = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)len);
	return fd < 0 ? err_sys(err, errno, "cannot make a socket") : fd;
}

int server_connect(const char *context, struct err *err)
{
	struct address address;
	struct ucred peer;
	SCOPED_FD fd = open_socket(context, &address, err);

	if (fd < 0)
		return fd;
	if (connect(fd, &address.un, address.len) ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}))
		return err_sys(err, errno, "cannot reach the interpreter");
	if (peer.uid != geteuid() || peer.gid != getegid())
		return err_set(err, EPERM,
			       "a process of user %u:%u has taken this user's interpreter socket "
			       "(end it, or set VMM_PY_SERVER to some name)",
			       peer.uid, peer.gid);
	return fd_take(&fd);
}

/* Binding is what decides between two that start a server at once. */
static int open_listener(struct err *err)
{
	struct address address;
	SCOPED_FD fd = open_socket(NULL, &address, err);

	if (fd < 0)
		return fd;
	if (bind(fd, &address.un, address.len) || listen(fd, SOMAXCONN))
		return err_sys(err, errno, "cannot start the interpreter");
	return fd_take(&fd);
}

static int exec_python(int listener, const char *option, struct err *err)
{
	char script[PATH_MAX + sizeof(SCRIPT_FROM_PROGRAM)] = "";
	char *slash =
		readlink("/proc/self/exe", script, PATH_MAX) > 0 ? strrchr(script, '/') : NULL;

	if (!slash)
		return err_sys(err, errno, "cannot find the interpreter's files");
	memcpy(slash, SCRIPT_FROM_PROGRAM, sizeof(SCRIPT_FROM_PROGRAM));
	if (dup2(listener, PY_LISTENER_FD) < 0 || fcntl(PY_LISTENER_FD, F_SETFD, 0))
		return err_sys(err, errno, "cannot hand over the interpreter's socket");
	fd_close_others(&(int){PY_LISTENER_FD}, 1);
	/* -u also stops the C library from holding back what extensions print. */
	execlp("python3", "python3", "-u", script, option, NULL);
	return err_sys(err, errno, "cannot run python3, which must be on the PATH");
}

int server_become(struct err *err)
{
	SCOPED_FD listener = open_listener(err);

	return listener < 0 ? listener : exec_python(listener, "--preload", err);
}

/* The server keeps our stderr until it is up, so that it can say why it is not. */
static int spawn(int listener, struct err *err)
{
	pid_t pid = fork();

	if (pid)
		return pid < 0 ? err_sys(err, errno, "cannot start the interpreter") : 0;
	setsid();
	exec_python(listener, NULL, err);
	fprintf(stderr, "py: %s\n", err->text);
	_exit(EXIT_VMM_FAILED);
}

int server_reach(struct err *err)
{
	int fd = server_connect(NULL, err);

	if (fd != -ECONNREFUSED)
		return fd;

	SCOPED_FD listener = open_listener(err);
	uint64_t deadline = monotonic_ns() + NS_PER_S;

	if (listener >= 0) {
		SCOPED_FD first = server_connect(NULL, err);
		int rc = first < 0 ? first : spawn(listener, err);

		return rc ? rc : fd_take(&first);
	}
	if (listener != -EADDRINUSE)
		return listener;
	/* The winner may be between its bind and its listen. */
	while ((fd = server_connect(NULL, err)) == -ECONNREFUSED && monotonic_ns() < deadline)
		usleep(1000);
	return fd;
}

/* For the message. What enforces it is the network namespace, and the server's own check. */
int server_check_scope(struct err *err)
{
	if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1 || access("/run/vmm/generation", F_OK))
		return 0;
	return err_set(err, EPERM,
		       "the interpreter runs outside this command's --no-net or --writable, which "
		       "would not bind the code (use python3 -c, or leave the option out)");
}
