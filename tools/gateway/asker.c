#include "tools/gateway/asker.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/net/settings.h"
#include "vmm/protocol/gateway.h"

#define PATIENCE_MS 30000

static void reply(const struct asker *asker, struct answer answer)
{
	send(asker->channel, &answer, sizeof(answer), MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* The gateway may have been taken over, and a leading hyphen would read as an option. */
static bool is_fit_for_argv(const struct question *question)
{
	struct slice host = {(const uint8_t *)question->host.text,
			     strnlen(question->host.text, HOST_NAME_BYTES)};
	struct host_name name;
	struct address address;

	return host.len < HOST_NAME_BYTES && host.data[0] != '-' &&
	       (!host_name_parse(host, &name) || !address_parse(host, &address));
}

static int spawn(char *const *argv, int output, pid_t *pid)
{
	posix_spawn_file_actions_t files;
	posix_spawnattr_t attributes;
	sigset_t all;

	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);
	posix_spawn_file_actions_init(&files);

	int rc = posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);

	if (!rc)
		rc = posix_spawn(pid, argv[0], &files, &attributes, argv, environ);
	posix_spawn_file_actions_destroy(&files);
	posix_spawnattr_destroy(&attributes);
	return -rc;
}

/* Returns its wait status. Until it is reaped, its id can name no other process group. */
static int end_program(struct asking *asking)
{
	int status = -1;

	killpg(asking->pid, SIGKILL);
	waitpid(asking->pid, &status, 0);
	asking->pid = 0;
	fd_close(&asking->handle);
	fd_close(&asking->output);
	return status;
}

/* The program's path comes from the store, so that the gateway cannot choose what is run. */
static int start_program(const struct asker *asker, const struct question *question,
			 struct asking *asking)
{
	SCOPED_BUF settings = {0};
	char path[64], port[8];
	int pipe_ends[2];

	snprintf(path, sizeof(path), "sandboxes/%s/" SANDBOX_NETWORK, asker->sandbox);
	snprintf(port, sizeof(port), "%u", question->port);

	int rc = file_read(GATEWAY_STORE_FD, path, &settings, NET_SETTINGS_MAX_BYTES);
	struct fields in = fields_of(buf_slice(&settings));
	char *const argv[] = {(char *)get_str(&in, SETTING_ASK), (char *)question->host.text, port,
			      question->protocol == PROTOCOL_TCP ? "tcp" : "udp", NULL};

	if (rc || in.bad || setenv("VMM_SANDBOX", asker->sandbox, 1) ||
	    pipe2(pipe_ends, O_CLOEXEC | O_NONBLOCK))
		return -ENOENT;
	*asking = (struct asking){0, -1, pipe_ends[0], question->number,
				  deadline_after_ms(PATIENCE_MS)};
	rc = spawn(argv, pipe_ends[1], &asking->pid);
	fd_close(&pipe_ends[1]);
	if (rc) {
		asking->pid = 0;
		fd_close(&asking->output);
	} else if ((asking->handle = pidfd_open(asking->pid, 0)) < 0) {
		rc = -errno;
		end_program(asking);
	}
	return rc;
}

bool asker_take_question(struct asker *asker)
{
	struct asking *place = asker->asking;
	struct question question;

	if (recv(asker->channel, &question, sizeof(question), MSG_DONTWAIT) != sizeof(question))
		return false;
	while (place < asker->asking + MAX_QUESTIONS && place->pid)
		place++;
	if (!is_fit_for_argv(&question))
		reply(asker, (struct answer){question.number, ANSWER_NO});
	else if (place == asker->asking + MAX_QUESTIONS)
		reply(asker, (struct answer){question.number, ANSWER_BUSY});
	else if (start_program(asker, &question, place))
		reply(asker, (struct answer){question.number, ANSWER_NO_PROGRAM});
	return true;
}

uint64_t asker_watch(const struct asker *asker, struct pollfd watch[MAX_QUESTIONS])
{
	uint64_t due = 0;

	for (size_t i = 0; i < MAX_QUESTIONS; i++) {
		const struct asking *asking = &asker->asking[i];

		watch[i] = (struct pollfd){asking->pid ? asking->handle : -1, POLLIN, 0};
		if (asking->pid && (!due || asking->deadline < due))
			due = asking->deadline;
	}
	return due;
}

static bool says_yes(char *output)
{
	static const char *const words[] = {"yes", "y", "allow"};
	static const char byte_order_mark[] = "\xef\xbb\xbf";
	char *rest;

	if (!strncmp(output, byte_order_mark, strlen(byte_order_mark)))
		output += strlen(byte_order_mark);

	char *line = strtok_r(output, "\r\n", &rest);
	const char *word = line ? strtok_r(line, " \t", &rest) : NULL;

	for (size_t i = 0; word && i < ARRAY_LEN(words); i++)
		if (!strcasecmp(word, words[i]))
			return !strtok_r(NULL, " \t", &rest);
	return false;
}

void asker_service(struct asker *asker, const struct pollfd watch[MAX_QUESTIONS])
{
	for (size_t i = 0; i < MAX_QUESTIONS; i++) {
		struct asking *asking = &asker->asking[i];
		struct answer answer = {asking->number, ANSWER_SILENCE};
		char output[256] = {0};

		if (!asking->pid || (!watch[i].revents && monotonic_ns() < asking->deadline))
			continue;
		if (watch[i].revents && read(asking->output, output, sizeof(output) - 1) > 0)
			answer.word = says_yes(output) ? ANSWER_YES : ANSWER_NO;
		if (end_program(asking) && watch[i].revents)
			answer.word = ANSWER_NO;
		reply(asker, answer);
	}
}

void asker_end_all(struct asker *asker)
{
	for (size_t i = 0; i < MAX_QUESTIONS; i++)
		if (asker->asking[i].pid)
			end_program(&asker->asking[i]);
}
