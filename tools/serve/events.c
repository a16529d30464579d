#include "tools/serve/events.h"

#include <ctype.h>
#include <stdio.h>

#include "guest/stream.h"
#include "tools/serve/base64.h"
#include "tools/serve/rpc.h"
#include "vmm/base/text.h"
#include "vmm/client/exec_result.h"

#define MAX_DENIAL_LINES 5

static void put_event(struct buf *out, const char *kind, json_t *event)
{
	rpc_put_message(out, json_pack("{s:{s:o}}", "event", kind, event));
}

void event_put_start(struct buf *out, uint64_t pid)
{
	put_event(out, "start", json_pack("{s:o}", "pid", json_count(pid)));
}

void event_put_keepalive(struct buf *out)
{
	put_event(out, "keepalive", json_object());
}

/* Base64 needs no escaping, and the library would look at each byte of it again. */
void event_put_data(struct buf *out, const char *stream, struct slice bytes)
{
	size_t begun = rpc_begin_message(out);

	buf_printf(out, "{\"event\":{\"data\":{\"%s\":\"", stream);
	base64_encode(out, bytes);
	buf_printf(out, "\"}}}");
	rpc_finish_message(out, begun);
}

int result_read(struct slice payload, struct exec_result *result, struct err *err)
{
	struct fields in = fields_of(payload);

	exec_result_read_exit(result, &in);
	exec_result_read_denials(result, &in);
	return in.bad ? agent_stream_garbled(err) : 0;
}

static void explain_denial(struct buf *text, const struct exec_denial *denial)
{
	bool needs_brackets = denial->port && strchr(denial->host, ':');
	SCOPED_BUF line = {0};

	buf_printf(&line, "vmm: the network denied %s%s%s", needs_brackets ? "[" : "", denial->host,
		   needs_brackets ? "]" : "");
	if (denial->port)
		buf_printf(&line, ":%u", denial->port);
	if (denial->fix[0] || denial->reason[0])
		buf_printf(&line, " (%s)",
			   denial->fix[0] ? "the sandbox's allowOut does not cover it"
					  : denial->reason);
	text_escape(text, buf_slice(&line), TEXT_ONE_LINE);
	buf_printf(text, "\n");
}

void result_explain(struct buf *text, const struct exec_result *result)
{
	struct slice rest = buf_slice(&result->denied);
	struct exec_denial denial;

	if (!result->exit_code && !result->signal)
		return;
	if (result->oom_kills)
		buf_printf(text, "vmm: the sandbox ran out of memory\n");
	if (result->forks_refused)
		buf_printf(text, "vmm: the sandbox's process limit was reached\n");
	if (result->disk_full)
		buf_printf(text, "vmm: the sandbox's disk is full\n");
	for (size_t i = 0; i < MAX_DENIAL_LINES && exec_next_denial(&rest, &denial); i++)
		explain_denial(text, &denial);
}

/* In the words of Go, which E2B's daemon is written in. */
static void describe_status(char *status, size_t capacity, const struct exec_result *result)
{
	const char *name = result->signal ? sigdescr_np(result->signal) : NULL;

	if (name)
		snprintf(status, capacity, "signal: %c%s", tolower(name[0]), name + 1);
	else if (result->signal)
		snprintf(status, capacity, "signal: signal %d", result->signal);
	else
		snprintf(status, capacity, "exit status %d", result->exit_code);
}

void event_put_end(struct buf *out, const struct exec_result *result, bool has_terminal)
{
	int code = result->signal ? -1 : result->exit_code;
	SCOPED_BUF notes = {0};
	char status[80];

	/* A shell's status says little about all that happened in it. */
	if (!has_terminal)
		result_explain(&notes, result);
	if (notes.len)
		event_put_data(out, "stderr", buf_slice(&notes));
	describe_status(status, sizeof(status), result);
	put_event(out, "end",
		  json_pack("{s:i, s:b, s:s, s:s*}", "exitCode", code, "exited", !result->signal,
			    "status", status, "error", code ? status : NULL));
	rpc_put_end(out);
}
