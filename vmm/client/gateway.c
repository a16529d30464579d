#include "vmm/client/gateway.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/process.h"
#include "vmm/client/install.h"
#include "vmm/client/tap.h"

int gateway_check_host(struct err *err)
{
	struct file_path program;
	int rc = install_path(GATEWAY_PROGRAM, &program, err);

	if (rc)
		return rc;
	if ((rc = check_executable(program.text)))
		return err_sys(err, rc, "cannot run %s", program.text);

	SCOPED_FD device = tap_open_device(err);

	return device < 0 ? device : 0;
}

int gateway_check_ask(struct slice settings, struct err *err)
{
	const char *program = settings_text(settings, SETTING_ASK);
	int rc = program ? check_executable(program) : 0;

	return rc ? err_sys(err, rc, "--ask: cannot run %s", program) : 0;
}

static void reset_signals(void)
{
	sigset_t none;

	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

/* Leaves the client's session, folder and descriptors, so that nothing waits on this process. */
static bool detach(int channel, int store)
{
	const int keep[] = {GATEWAY_CHANNEL_FD, GATEWAY_STORE_FD};
	/* By way of higher numbers, since each may be where the other belongs. */
	int high_channel = fcntl(channel, F_DUPFD, GATEWAY_STORE_FD + 1);
	int high_store = fcntl(store, F_DUPFD, GATEWAY_STORE_FD + 1);
	bool done = high_channel >= 0 && high_store >= 0 && setsid() >= 0 && !chdir("/") &&
		    !process_silence_streams() && dup2(high_channel, GATEWAY_CHANNEL_FD) >= 0 &&
		    dup2(high_store, GATEWAY_STORE_FD) >= 0;

	fd_close_others(keep, ARRAY_LEN(keep));
	reset_signals();
	return done;
}

static int exec_gateway(const struct sandbox_record *record, struct err *err)
{
	struct file_path program;
	char waived[12];
	int rc = install_path(GATEWAY_PROGRAM, &program, err);

	if (rc)
		return rc;
	snprintf(waived, sizeof(waived), "%u", record->policy.waived);
	execl(program.text, program.text, "serve", record->id, waived, NULL);
	return err_sys(err, errno, "cannot run %s", program.text);
}

static int lie_dormant(const struct gateway_start *start, int channel)
{
	SCOPED_BUF failure = {0};
	struct err err;
	char first;

	prctl(PR_SET_NAME, "vmm-gateway");
	secrets_erase(start->grants);
	secrets_erase_variables(start->settings);
	if (!detach(channel, start->store->dir))
		return EXIT_VMM_FAILED;
	if (fd_wait(GATEWAY_CHANNEL_FD, POLLIN, 0) ||
	    recv(GATEWAY_CHANNEL_FD, &first, 1, MSG_PEEK) <= 0)
		return 0;
	put_u64(&failure, ERROR_CODE, (uint64_t)-exec_gateway(start->record, &err));
	put_str(&failure, ERROR_MESSAGE, err.text);
	/* If the keeper has gone, there is nobody to tell. */
	ignore_failure(frame_send(GATEWAY_CHANNEL_FD, GATEWAY_FAILED, buf_slice(&failure), 0));
	return EXIT_VMM_FAILED;
}

static void await(pid_t child)
{
	while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
		continue;
}

int gateway_fork(const struct gateway_start *start, pid_t *child, struct err *err)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
		return err_sys(err, errno, "cannot start the network's gateway");

	SCOPED_FD channel = pair[0];
	SCOPED_FD far_end = pair[1];
	pid_t pid = fork();

	/* If the second fork fails, the keeper finds the channel closed, and says so. */
	if (!pid)
		_exit(child || !fork() ? lie_dormant(start, far_end) : 0);
	if (pid < 0)
		return err_sys(err, errno, "cannot start the network's gateway");
	if (child)
		*child = pid;
	else
		await(pid);
	return fd_take(&channel);
}

void gateway_reap(pid_t *child)
{
	if (*child && !waitpid(*child, NULL, WNOHANG) && !kill(*child, SIGKILL))
		await(*child);
	*child = 0;
}
