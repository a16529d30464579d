#include "guest/feeder.h"

#include <stdlib.h>

static void forget(struct agent_conn *conn)
{
	struct agent_feeder *feeder = conn->owner;

	if (feeder->plumbing) {
		struct agent_feeder **link = &feeder->plumbing->feeders;

		while (*link != feeder)
			link = &(*link)->next;
		*link = feeder->next;
	}
	free(feeder);
}

static void fail(struct agent_conn *conn, int code, const char *message)
{
	forget(conn);
	agent_conn_fail(conn, code, message);
}

static bool take_frame(struct agent_conn *conn, const struct frame *frame)
{
	struct agent_feeder *feeder = conn->owner;
	struct agent_plumbing *plumbing = feeder->plumbing;

	if (frame->type == FRAME_OK) {
		forget(conn);
		frame_put(&conn->out, FRAME_OK, (struct slice){0});
		agent_conn_finish(conn);
	} else if (frame->type == AGENT_END) {
		return !plumbing || agent_plumbing_end_input(plumbing);
	} else if (frame->type != AGENT_STDIN) {
		fail(conn, EPROTO, "that frame has no meaning in a command's input");
	} else if (!plumbing) {
		fail(conn, ESRCH, "the command has finished");
	} else if (!agent_plumbing_feed_from(plumbing, frame->payload, &feeder->written)) {
		return false;
	} else if (plumbing->input.fd < 0) {
		fail(conn, EPIPE, "the command's stdin is not enabled, or is closed");
	}
	return true;
}

static void input_ended(struct agent_conn *conn)
{
	fail(conn, EPROTO, "the input ended without an OK");
}

int agent_feeder_start(struct agent_plumbing *plumbing, struct agent_conn *conn, struct err *err)
{
	static const struct agent_conn_ops ops = {
		.frame = take_frame, .input_ended = input_ended, .lost = forget};
	struct agent_feeder *feeder = malloc(sizeof(*feeder));

	if (!feeder)
		return err_sys(err, ENOMEM, "cannot take input");
	*feeder = (struct agent_feeder){conn, plumbing, plumbing->feeders, 0};
	plumbing->feeders = feeder;
	conn->ops = &ops;
	conn->owner = feeder;
	conn->expects_input = true;
	return 0;
}
