#include "tools/gateway/gateway.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tools/gateway/routes.h"
#include "vmm/base/deadline.h"
#include "vmm/jail/jail.h"

#define PIPE_BYTES (256 * KIB)

static void forget_environment(void)
{
	for (char **variable = environ; *variable; variable++)
		if (strncmp(*variable, DEADLINE_SCALE_VARIABLE, strlen(DEADLINE_SCALE_VARIABLE)) !=
		    0)
			explicit_bzero(*variable, strlen(*variable));
}

static int open_on_host(struct gateway *gateway, struct err *err)
{
	gateway->epoll = epoll_create1(EPOLL_CLOEXEC);
	gateway->routes = routes_open();
	gateway->answers = (struct watch){gateway->steward.questions, admit_take_answer};
	if (gateway->epoll < 0 || gateway->routes < 0 ||
	    pipe2(gateway->pipe, O_CLOEXEC | O_NONBLOCK) ||
	    watch_set(gateway->epoll, &gateway->answers, EPOLLIN) || channel_open(gateway))
		return err_sys(err, errno, "cannot start the gateway");
	fcntl(gateway->pipe[0], F_SETPIPE_SZ, PIPE_BYTES); /* a smaller one is only slower */

	int rc = upstream_create(&gateway->upstream, gateway->epoll, gateway->steward, err);

	return rc ? rc : secrets_create(&gateway->secrets, err);
}

static int confine(unsigned waived, uint32_t unique, struct err *err)
{
	forget_environment();

	int rc = jail_enter_keeping_network(waived, unique, err);

	/* After the change of identity, which resets both. Its memory holds the secrets. */
	prctl(PR_SET_DUMPABLE, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	return rc || waived & JAIL_SECCOMP ? rc : jail_install_filter(FILTER_GATEWAY, err);
}

static uint64_t earlier(uint64_t a, uint64_t b)
{
	return a && b ? min_u64(a, b) : a | b;
}

int gateway_run(struct steward_ends steward, unsigned waived, uint32_t unique, struct err *err)
{
	/* Static, so that the pages of its tables cost nothing until they are used. */
	static struct gateway gateway;
	int rc;

	gateway.steward = steward;
	if ((rc = open_on_host(&gateway, err)) || (rc = wire_enter_namespace(&gateway.wire, err)) ||
	    (rc = wire_open(&gateway.wire, gateway.epoll, admit_packet, err)) ||
	    (rc = confine(waived, unique, err)))
		return rc;
	while (!gateway.keeper_has_gone) {
		uint64_t due = upstream_run_timers(gateway.upstream);

		due = earlier(due, flows_run_timers(&gateway));
		watch_wait(gateway.epoll, earlier(due, channel_run_timers(&gateway)));
	}
	flows_cut_all(&gateway, "the sandbox ended or was paused");
	channel_finish(&gateway);
	return 0;
}
