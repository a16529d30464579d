#include "vmm/client/pull.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/client/install.h"

static bool is_image_name(const char *from)
{
	struct err ignored;

	return !store_check_name("image", from, &ignored);
}

static bool looks_like_reference(const char *from)
{
	return strpbrk(from, ":/@") && is_image_name(from);
}

/* Its stdin is not the command's, and its stdout carries the reason for a failure. */
static void become_helper(const char *program, const struct store *store, const char *from,
			  int reason)
{
	int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (nothing >= 0 && dup2(nothing, STDIN_FILENO) >= 0 && dup2(reason, STDOUT_FILENO) >= 0 &&
	    !setenv("VMM_HOME", store->path, 1))
		execl(program, program, PULL_FOR_CLIENT, from, NULL);
	dprintf(reason, "cannot run %s: %m", program);
	_exit(EXIT_VMM_FAILED);
}

static int run_helper(const char *program, const struct store *store, const char *from,
		      struct err *err)
{
	SCOPED_BUF reason = {0};
	int ends[2] = {-1, -1};
	pid_t helper = pipe2(ends, O_CLOEXEC) ? -1 : fork();

	if (!helper)
		become_helper(program, store, from, ends[1]);
	fd_close(&ends[1]);

	int rc = helper < 0 ? -errno : fd_read_to_end(ends[0], &reason, sizeof(err->text));

	fd_close(&ends[0]);
	if (helper > 0)
		waitpid(helper, NULL, 0);
	if (rc)
		return err_sys(err, rc, "cannot run %s", program);
	if (reason.len)
		return err_set(err, EIO, "%.*s", (int)reason.len, (const char *)reason.data);
	if (!store_reference_id(store, store_path("images", from).text))
		return err_set(err, EINTR, "cannot pull %s: %s ended early", from, program);
	return 0;
}

int image_pull_if_missing(const struct store *store, const char *from, struct err *err)
{
	struct file_path program;

	if (!looks_like_reference(from) ||
	    store_reference_id(store, store_path("images", from).text) ||
	    store_reference_id(store, store_path("snapshots", from).text))
		return 0;

	int rc = install_path("bin/vmm-image", &program, err);

	return rc ? rc : run_helper(program.text, store, from, err);
}

int image_missing(const char *from, struct err *err)
{
	bool is_bare = is_image_name(from) && !looks_like_reference(from);

	return err_set(err, ENOENT,
		       "there is no image or snapshot named %.210s (vmm image ls lists images, and "
		       "vmm image import adds one%s%s%s)",
		       from, is_bare ? "; write " : "", is_bare ? from : "",
		       is_bare ? ":latest to pull it from Docker Hub" : "");
}
