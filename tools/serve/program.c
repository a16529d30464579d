#include "tools/serve/program.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/client/text_file.h"

#define MAX_OUTPUT_BYTES (64 * MIB)
#define READ_BYTES (4 * KIB)
#define ERROR_PREFIX "vmm: "

void words_add(struct word_list *words, const char *format, ...)
{
	va_list arguments;
	char *word;

	va_start(arguments, format);
	if (vasprintf(&word, format, arguments) < 0) {
		words->text.failed = true;
	} else {
		buf_append(&words->text, word, strlen(word) + 1);
		words->count++;
		free(word);
	}
	va_end(arguments);
}

void words_add_all(struct word_list *words, const struct word_list *more)
{
	buf_append(&words->text, more->text.data, more->text.len);
	words->text.failed |= more->text.failed;
	words->count += more->count;
}

void words_add_texts(struct word_list *words, const struct texts *more)
{
	for (size_t i = 0; i < more->count; i++)
		words_add(words, "%s", more->text[i]);
}

void words_free(struct word_list *words)
{
	buf_free(&words->text);
	words->count = 0;
}

/* `before` and `after` end with NULL, and so does the result, which borrows all three. */
static char **join_words(char *const *before, const struct word_list *words, char *const *after)
{
	struct buf all = {0};
	char *word = (char *)words->text.data;

	for (; *before; before++)
		buf_append(&all, before, sizeof(*before));
	for (size_t i = 0; !words->text.failed && i < words->count; i++, word += strlen(word) + 1)
		buf_append(&all, &word, sizeof(word));
	do
		buf_append(&all, after, sizeof(*after));
	while (*after++);
	if (all.failed || words->text.failed)
		buf_free(&all);
	return (char **)all.data;
}

static int spawn(pid_t *pid, char **argv, char **env, int out, int errors)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none, ignored;

	sigemptyset(&none);
	sigemptyset(&ignored);
	sigaddset(&ignored, SIGPIPE);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &ignored);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
	posix_spawn_file_actions_init(&actions);

	int rc = posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);

	if (!rc)
		rc = posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
	/* The HTTP library does not mark all of its own. */
	if (!rc)
		rc = posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
	if (!rc)
		rc = posix_spawn(pid, argv[0], &actions, &attributes, argv, env);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return rc;
}

/* posix_spawn cannot ask for the signal. The child of a process with threads may do little else. */
static int spawn_tied(pid_t *pid, char **argv, char **env, int out, int errors)
{
	pid_t parent = getpid();
	sigset_t none;

	if ((*pid = fork()))
		return *pid < 0 ? errno : 0;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	signal(SIGPIPE, SIG_DFL);
	if (!prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() == parent &&
	    dup2(out, STDOUT_FILENO) >= 0 && dup2(errors, STDERR_FILENO) >= 0) {
		closefrom(STDERR_FILENO + 1);
		execve(argv[0], argv, env);
	}
	_exit(EXIT_VMM_FAILED);
}

static int start_by(typeof(spawn) *spawner, const struct server *server,
		    const struct word_list *arguments, const struct word_list *env,
		    struct program *program, struct err *err)
{
	char *const name[] = {(char *)server->program.text, NULL}, *const none[] = {NULL};
	char **argv = join_words(name, arguments, none);
	char **variables = join_words(none, env ? env : &(struct word_list){0}, environ);
	int out[2] = {-1, -1}, errors[2] = {-1, -1};
	int rc = !argv || !variables ? ENOMEM
		 : pipe2(out, O_CLOEXEC) || pipe2(errors, O_CLOEXEC)
			 ? errno
			 : spawner(&program->pid, argv, variables, out[1], errors[1]);

	free(argv);
	free(variables);
	fd_close(&out[1]);
	fd_close(&errors[1]);
	program->out = out[0];
	program->errors = errors[0];
	if (!rc)
		return 0;
	fd_close(&program->out);
	fd_close(&program->errors);
	return err_sys(err, rc, "cannot run vmm");
}

int program_start(const struct server *server, const struct word_list *arguments,
		  const struct word_list *env, struct program *program, struct err *err)
{
	return start_by(spawn, server, arguments, env, program, err);
}

int program_start_tied(const struct server *server, const struct word_list *arguments,
		       const struct word_list *env, struct program *program, struct err *err)
{
	return start_by(spawn_tied, server, arguments, env, program, err);
}

int program_reap(struct program *program)
{
	int status = 0;

	fd_close(&program->out);
	fd_close(&program->errors);
	while (waitpid(program->pid, &status, 0) < 0 && errno == EINTR)
		continue;
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* Closes the pipe at its end, or once too much has come. */
static void read_some(int *pipe, struct buf *text)
{
	uint8_t *room = text->len < MAX_OUTPUT_BYTES ? buf_reserve(text, READ_BYTES + 1) : NULL;
	ssize_t n = room ? read(*pipe, room, READ_BYTES) : 0;

	if (n > 0)
		text->len += (size_t)n;
	else if (!n || errno != EINTR)
		fd_close(pipe);
	if (room)
		text->data[text->len] = '\0';
	text->failed |= !room;
}

int program_explain(struct slice errors, int status, struct err *err)
{
	struct slice line = {0};
	size_t prefix = strlen(ERROR_PREFIX);

	for (errors = text_trim(errors); errors.len && text_next_line(&errors, &line);)
		continue;
	if (line.len <= prefix || memcmp(line.data, ERROR_PREFIX, prefix) != 0)
		return err_set(err, EIO, "vmm ended with status %d", status);
	return err_set(err, EIO, "%.*s", (int)(line.len - prefix),
		       (const char *)line.data + prefix);
}

static int finish(struct program program, struct buf *out, struct err *err)
{
	SCOPED_BUF dropped = {0};
	SCOPED_BUF errors = {0};

	out = out ? out : &dropped;
	while (program.out >= 0 || program.errors >= 0) {
		struct pollfd pipes[] = {{program.out, POLLIN, 0}, {program.errors, POLLIN, 0}};

		poll(pipes, ARRAY_LEN(pipes), -1);
		if (pipes[0].revents)
			read_some(&program.out, out);
		if (pipes[1].revents)
			read_some(&program.errors, &errors);
	}

	int status = program_reap(&program);

	if (out->failed)
		return err_set(err, EFBIG, "the result is too large");
	return status ? program_explain(buf_slice(&errors), status, err) : 0;
}

int program_run(const struct server *server, const struct word_list *arguments,
		const struct word_list *env, struct buf *out, struct err *err)
{
	struct program program;

	return program_start(server, arguments, env, &program, err) ?: finish(program, out, err);
}

int program_run_tied(const struct server *server, const struct word_list *arguments,
		     struct buf *out, struct err *err)
{
	struct program program;

	return program_start_tied(server, arguments, NULL, &program, err)
		       ?: finish(program, out, err);
}
