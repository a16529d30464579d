#include "guest/program.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "guest/account.h"
#include "guest/events.h"
#include "guest/request.h"
#include "vmm/base/fd.h"

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define HOT_BYTES (32 * KIB)

/* From the linker: where the program starts, where its code ends, and its initialised data. */
extern char __executable_start[], etext[], edata[]; // NOLINT(*-reserved-identifier,cert-dcl*)

static void unshare_pages(uintptr_t start, size_t len)
{
	uintptr_t page = (uintptr_t)getpagesize();

	/* One at a time, since a range would stop at the first page that is not writable. */
	for (uintptr_t at = start & ~(page - 1); at < start + len; at += page)
		madvise((void *)at, page, MADV_POPULATE_WRITE);
}

void agent_unshare_hot_pages(void)
{
	uintptr_t stack = (uintptr_t)__builtin_frame_address(0);

	unshare_pages(stack - HOT_BYTES / 2, HOT_BYTES);
	unshare_pages((uintptr_t)edata - HOT_BYTES / 4, HOT_BYTES);
	unshare_pages((uintptr_t)sbrk(0) - mallinfo2().arena - PAGE_BYTES, HOT_BYTES);
}

static _Noreturn void report_failure(int status_fd, int code, int exit_code, const struct err *err)
{
	struct buf frame = {0};
	size_t begun = frame_begin(&frame, FRAME_ERROR);

	put_u64(&frame, ERROR_CODE, (uint64_t)-code);
	put_str(&frame, ERROR_MESSAGE, err->text);
	if (exit_code)
		put_u64(&frame, TAG_EXIT_CODE, (uint64_t)exit_code);
	frame_end(&frame, begun);
	if (frame.failed || fd_write_all(status_fd, frame.data, frame.len))
		_exit(EXIT_CANNOT_RUN);
	_exit(EXIT_VMM_FAILED);
}

static void leave_agent(struct agent_program_fds fds)
{
	dup2(fds.out, STDOUT_FILENO);
	dup2(fds.err, STDERR_FILENO);
	fd_close_others((int[]){fds.in, fds.status}, 2);
	setsid();
	agent_unblock_signals();
}

static int connect_input(int in, struct fields *request, const struct agent_account *account,
			 struct err *err)
{
	bool terminal = agent_flag(request, TAG_PTY);

	/* Otherwise stdin stays the agent's, which is /dev/null. */
	if ((terminal || agent_flag(request, TAG_STDIN)) && dup2(in, STDIN_FILENO) < 0)
		return err_sys(err, errno, "cannot connect stdin");
	if (terminal && (ioctl(in, TIOCSCTTY, 0) || fchown(in, account->uid, (gid_t)-1)))
		return err_sys(err, errno, "cannot give the command its terminal");
	return 0;
}

/* `list` holds pointers to "NAME=value". */
static void set_variable(struct buf *list, const char *assignment)
{
	const char **variables = (const char **)list->data;
	size_t prefix = (size_t)(strchr(assignment, '=') - assignment) + 1;

	for (size_t i = 0; i < list->len / sizeof(*variables); i++) {
		if (!strncmp(variables[i], assignment, prefix)) {
			variables[i] = assignment;
			return;
		}
	}
	buf_append(list, &assignment, sizeof(assignment));
}

static void set_from_account(struct buf *list, const char *prefix, const struct buf *value)
{
	struct buf assignment = {0}; /* lives until execve */

	buf_append(&assignment, prefix, strlen(prefix));
	buf_append(&assignment, value->data, value->len);
	list->failed |= assignment.failed;
	if (!assignment.failed)
		set_variable(list, (const char *)assignment.data);
} // NOLINT(clang-analyzer-unix.Malloc)

static char **end_list(struct buf *list)
{
	buf_append(list, &(char *){NULL}, sizeof(char *));
	return list->failed ? NULL : (char **)list->data;
}

static void set_variables(struct buf *list, struct slice rest)
{
	for (struct slice value; field_next_tagged(&rest, TAG_ENV, &value);)
		set_variable(list, (const char *)value.data);
}

/* PATH is always first. */
static char **build_environment(const struct agent_defaults *defaults, struct fields *request,
				const struct agent_account *account)
{
	struct buf list = {0};

	set_variable(&list, AGENT_DEFAULT_PATH);
	set_from_account(&list, "HOME=", &account->home);
	set_from_account(&list, "USER=", &account->name);
	set_variable(&list, AGENT_DEFAULT_LANG);
	if (agent_flag(request, TAG_PTY))
		set_variable(&list, "TERM=xterm-256color");
	set_variables(&list, buf_slice(&defaults->record));
	set_variables(&list, request->all);
	return end_list(&list);
}

static char **build_arguments(struct slice rest)
{
	struct buf list = {0};
	struct slice value;

	while (field_next_tagged(&rest, TAG_ARG, &value))
		buf_append(&list, &value.data, sizeof(value.data));
	return end_list(&list);
}

/*
 * Returns only on failure, with the reason; `found` says whether any such file exists. Unlike
 * execvp, this hands no unknown format to a shell, and passes over folders that we may not search.
 */
static int search_and_exec(char **argv, char **env, bool *found)
{
	const char *name = argv[0], *dir = env[0] + strlen("PATH=");
	int reason = ENOENT;

	if (!*name || strchr(name, '/')) {
		execve(name, argv, env);
		reason = errno;
		*found = !access(name, F_OK);
		return -reason;
	}
	for (struct buf path = {0};; dir++, path.len = 0) {
		size_t len = strcspn(dir, ":");
		struct stat file;

		buf_append(&path, len ? dir : ".", len ? len : 1);
		buf_append(&path, "/", 1);
		buf_append(&path, name, strlen(name) + 1);
		if (path.failed)
			return -ENOMEM;
		/* A failed stat costs much less than a failed execve. */
		if (!stat((char *)path.data, &file) && !S_ISDIR(file.st_mode)) {
			execve((char *)path.data, argv, env);
			reason = errno;
			*found = true;
		}
		dir += len;
		if (!*dir || (reason != ENOENT && reason != EACCES))
			return -reason;
	}
}

static _Noreturn void exec_program(int status_fd, char **argv, char **env)
{
	bool found = false;
	int rc = search_and_exec(argv, env, &found);
	bool missing = rc == -ENOENT || rc == -ENOTDIR;
	struct err err;

	if (missing && found)
		err_format(&err, 0, "cannot run %s: its interpreter is not in the sandbox",
			   argv[0]);
	else if (missing)
		err_format(&err, 0, "%s: command not found", argv[0]);
	else
		err_format(&err, -rc, "cannot run %s", argv[0]);
	report_failure(status_fd, rc, missing ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, &err);
}

static int enter_directory(const struct agent_defaults *defaults, struct fields *request,
			   const struct agent_account *account, struct err *err)
{
	const char *cwd = get_str_or(request, TAG_CWD, NULL);
	int rc = 0;

	if (agent_flag(request, TAG_FROM_HOME))
		agent_account_go_home(account);
	else if (!cwd || *cwd != '/')
		rc = agent_defaults_enter(defaults, account, err);
	return !rc && cwd && chdir(cwd) ? err_sys(err, errno, "cannot enter the directory %s", cwd)
					: rc;
}

static int confine(const struct agent_program_setup *setup, struct fields *request,
		   const struct agent_account *account, struct err *err)
{
	if (!setup->confine)
		return err_set(err, ENOTSUP, "this agent cannot confine a command");

	/* That is where relative paths start. */
	int rc = enter_directory(setup->defaults, request, account, err);

	return rc ? rc : setup->confine(request, err);
}

/* `known` is the default user as found earlier, or NULL. */
static _Noreturn void run(const struct agent_program_setup *setup, struct agent_program_fds fds,
			  struct slice payload, struct agent_account *known)
{
	struct fields request = fields_of(payload);
	const char *user = get_str_or(&request, TAG_USER, NULL);
	struct agent_account fresh, *account = known;
	struct err err;
	int rc = 0;

	if (user || !known || !agent_account_is_current(setup->etc, known)) {
		account = &fresh;
		rc = agent_account_find(setup->etc, user ? user : setup->defaults->user, account,
					&err);
	}
	if (!rc)
		rc = connect_input(fds.in, &request, account, &err);
	if (!rc && (agent_flag(&request, TAG_NO_NET) || has_field(&request, TAG_WRITABLE)))
		rc = confine(setup, &request, account, &err);
	if (!rc)
		rc = agent_account_assume(account, &err);
	if (!rc)
		rc = enter_directory(setup->defaults, &request, account, &err);
	if (rc)
		report_failure(fds.status, rc, 0, &err);

	char **argv = build_arguments(payload);
	char **env = build_environment(setup->defaults, &request, account);

	if (!argv || !env)
		report_failure(fds.status, err_sys(&err, ENOMEM, "cannot start the command"), 0,
			       &err);
	exec_program(fds.status, argv, env);
}

void agent_program_run(const struct agent_program_setup *setup, struct agent_program_fds fds,
		       struct slice request)
{
	leave_agent(fds);
	run(setup, fds, request, NULL);
}

void agent_program_await(const struct agent_program_setup *setup, struct agent_program_fds fds)
{
	uint8_t request[AGENT_SPARE_REQUEST_BYTES];
	struct agent_account account;
	struct err ignored; /* the lookup is repeated, and its failure reported, at the request */

	leave_agent(fds);
	prctl(PR_SET_NAME, "vmm-spare");

	bool known = !agent_account_find(setup->etc, setup->defaults->user, &account, &ignored) &&
		     agent_account_is_settled(&account);

	agent_unshare_hot_pages();
	/* Or execve would unmap it, while the client waits. What is still needed comes back. */
	madvise(__executable_start, (uintptr_t)etext - (uintptr_t)__executable_start,
		MADV_DONTNEED);

	ssize_t len = read(fds.in, request, sizeof(request));

	if (len <= 0)
		_exit(0);
	run(setup, fds, (struct slice){request, (size_t)len}, known ? &account : NULL);
}
