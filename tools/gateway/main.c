/* vmm-gateway, which vmm runs for a sandbox that has network rules. See docs/network.md. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tools/gateway/authority.h"
#include "tools/gateway/gateway.h"
#include "vmm/base/fd.h"
#include "vmm/jail/jail.h"
#include "vmm/protocol/gateway.h"

static int tell_keeper(int rc, const struct err *err)
{
	SCOPED_BUF fields = {0};

	if (!rc)
		return 0;
	put_u64(&fields, ERROR_CODE, (uint64_t)-rc);
	put_str(&fields, ERROR_MESSAGE, err->text);
	/* It may have gone. */
	ignore_failure(frame_send(GATEWAY_CHANNEL_FD, GATEWAY_FAILED, buf_slice(&fields),
				  monotonic_ns() + NS_PER_S));
	return EXIT_VMM_FAILED;
}

static int serve(const char *sandbox, unsigned waived, struct err *err)
{
	/* Even with the jail's namespaces waived, only this lets a user make a network. */
	int flags = jail_clone_flags(waived) | (geteuid() ? CLONE_NEWUSER : 0);
	uint32_t unique = (uint32_t)getpid();
	int sockets[2], questions[2];

	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	if (fcntl(GATEWAY_CHANNEL_FD, F_SETFD, FD_CLOEXEC) ||
	    fcntl(GATEWAY_STORE_FD, F_SETFD, FD_CLOEXEC) ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, questions))
		return err_sys(err, errno, "cannot start the gateway");

	long child = syscall(SYS_clone, flags | SIGCHLD, 0, 0, 0, 0);

	if (child < 0)
		return err_set(err, errno,
			       "cannot give the gateway its own namespaces: %s (see: vmm doctor)",
			       strerror(errno));
	if (!child) {
		const int keep[] = {GATEWAY_CHANNEL_FD, sockets[1], questions[1]};

		prctl(PR_SET_NAME, "vmm-gateway");
		fd_close_others(keep, ARRAY_LEN(keep));
		fd_raise_limit();
		_exit(tell_keeper(gateway_run((struct steward_ends){sockets[1], questions[1]},
					      waived, unique, err),
				  err));
	}
	prctl(PR_SET_NAME, "vmm-steward");
	fd_close(&sockets[1]);
	fd_close(&questions[1]);
	return steward_serve((struct steward_ends){sockets[0], questions[0]}, (pid_t)child, sandbox,
			     err);
}

static int print_authority(struct err *err)
{
	SCOPED_BUF pem = {0};
	int rc = authority_generate(&pem, err);

	if (!rc && (rc = fd_write_all(STDOUT_FILENO, pem.data, pem.len)))
		return err_sys(err, rc, "cannot write the certificate authority");
	return rc;
}

int main(int argc, char **argv)
{
	struct err err;

	if (argc == 4 && !strcmp(argv[1], "serve"))
		return tell_keeper(serve(argv[2], (unsigned)strtoul(argv[3], NULL, 10), &err),
				   &err);
	if (argc != 2 || strcmp(argv[1], "authority") != 0)
		err_format(&err, 0, "vmm runs vmm-gateway by itself (see: vmm net --help)");
	else if (!print_authority(&err))
		return 0;
	return err_report(&err);
}
