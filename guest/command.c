#include "guest/command.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest/account.h"
#include "guest/feeder.h"
#include "guest/overrun.h"
#include "guest/plumbing.h"
#include "guest/request.h"

/* Long enough for the host to get a result out before we take the CPU again. */
#define TIDY_DELAY_MS 5
/* How long a result waits for killed processes to disappear. */
#define KILL_GRACE_MS 2000
/* How long the result of a shared command stays, once a client has had it. */
#define LINGER_MS 30000
#define MAX_SUMMARY_BYTES (4 * KIB)

enum state {
	STARTING,
	RUNNING,
	FINISHED
};

struct agent_command {
	struct agent_commands *all;
	struct agent_command *next;
	uint64_t number, started_ns;
	enum state state;
	bool on_terminal, detach_at_start, killed, timed_out, shared, lingers;
	pid_t pid;
	int wait_status;
	struct agent_child leader; /* its pid is 0 once it has been reaped */
	struct agent_cgroup cgroup;
	struct agent_watch launch_status;
	struct agent_timer timer; /* the timeout, the grace after a kill, and the lingering */
	struct agent_plumbing plumbing;
	struct buf summary; /* the user, the first arguments and the label, as fields */
	struct buf result;  /* the fields of AGENT_EXIT */
};

static struct agent_events *events_of(const struct agent_command *command)
{
	return command->all->launcher.events;
}

void agent_commands_tidy(struct agent_commands *all)
{
	agent_timer_set(all->launcher.events, &all->tidy, 0);
	agent_cgroups_sweep(all->launcher.cgroups);
	agent_launcher_prepare(&all->launcher);
}

static void tidy_due(struct agent_timer *timer)
{
	agent_commands_tidy(CONTAINER_OF(timer, struct agent_commands, tidy));
}

static void tidy_later(struct agent_commands *all)
{
	if (!all->tidy.deadline)
		agent_timer_after(all->launcher.events, &all->tidy, TIDY_DELAY_MS);
}

static void release_process(struct agent_command *command)
{
	agent_child_forget(events_of(command), &command->leader);
	agent_timer_set(events_of(command), &command->timer, 0);
	agent_watch_close(events_of(command), &command->launch_status);
	agent_plumbing_close(&command->plumbing);
	agent_cgroup_retire(command->all->launcher.cgroups, &command->cgroup);
}

static void destroy(struct agent_command *command)
{
	struct agent_command **link = &command->all->first;

	while (*link != command)
		link = &(*link)->next;
	*link = command->next;
	command->all->count--;
	release_process(command);
	buf_free(&command->plumbing.backlog.frames);
	buf_free(&command->summary);
	buf_free(&command->result);
	free(command);
}

static bool is_kept(const struct agent_command *command)
{
	return command->state == FINISHED && !command->plumbing.conn;
}

/* Makes room for one more kept result of a kind, which is not yet marked as such. */
static void limit_results(struct agent_commands *all, bool lingers)
{
	struct agent_command *oldest = NULL;
	size_t kept = 0;

	for (struct agent_command *command = all->first; command; command = command->next)
		if (is_kept(command) && command->lingers == lingers && !kept++)
			oldest = command;
	if (kept >= AGENT_MAX_KEPT_RESULTS)
		destroy(oldest);
}

static void put_identity(struct buf *out, const struct agent_command *command)
{
	put_u64(out, TAG_COMMAND, command->number);
	put_u64(out, TAG_PID, (uint64_t)command->pid);
	put_u64(out, TAG_PTY, command->on_terminal);
}

static void send_started(struct agent_command *command, struct agent_conn *conn)
{
	size_t begun = frame_begin(&conn->out, AGENT_STARTED);

	put_identity(&conn->out, command);
	frame_end(&conn->out, begun);
	agent_conn_serve_soon(conn);
}

static void send_exit(struct agent_command *command, struct agent_conn *conn)
{
	conn->out.failed |= command->result.failed;
	frame_put(&conn->out, AGENT_EXIT, buf_slice(&command->result));
	agent_conn_serve_soon(conn);
}

static void kill_all(struct agent_command *command)
{
	agent_cgroup_kill(&command->cgroup, command->leader.pid);
	if (!command->killed)
		agent_timer_after(events_of(command), &command->timer, KILL_GRACE_MS);
	command->killed = true;
}

static void regulate(struct agent_command *command)
{
	/* Without a watch on its output, the command could block for ever. */
	if (command->state == RUNNING && agent_plumbing_regulate(&command->plumbing))
		kill_all(command);
}

/* Learns whether execve worked. If it did not, the command is gone and this returns false. */
static bool settle_launch(struct agent_command *command)
{
	struct agent_conn *conn = command->plumbing.conn;
	uint8_t failure[sizeof(struct err) + 64];
	ssize_t len = read(command->launch_status.fd, failure, sizeof(failure));

	if (len > 0) {
		if (conn) {
			buf_append(&conn->out, failure, (size_t)len);
			agent_conn_finish(conn);
		}
		tidy_later(command->all);
		destroy(command);
		return false;
	}
	agent_watch_close(events_of(command), &command->launch_status);
	command->state = RUNNING;
	if (conn)
		send_started(command, conn);
	if (conn && command->detach_at_start) {
		frame_put(&conn->out, FRAME_OK, (struct slice){0});
		agent_conn_finish(conn);
		command->plumbing.conn = NULL;
		tidy_later(command->all);
	}
	if (!command->plumbing.conn)
		regulate(command);
	return true;
}

static void launch_status_ready(struct agent_watch *watch, uint32_t events)
{
	(void)events;
	settle_launch(CONTAINER_OF(watch, struct agent_command, launch_status));
}

static enum agent_outcome outcome_of(const struct agent_command *command, uint64_t oom_kills)
{
	int status = command->wait_status;
	/* A shell or make outlives the child that was killed, and fails in its turn. */
	bool may_be_memory = WIFSIGNALED(status) ? WTERMSIG(status) == SIGKILL : status != 0;

	if (command->timed_out)
		return OUTCOME_TIMED_OUT;
	if (may_be_memory && !command->killed && oom_kills)
		return OUTCOME_OUT_OF_MEMORY;
	return WIFSIGNALED(status) ? OUTCOME_SIGNALLED : OUTCOME_EXITED;
}

static uint64_t wall_us(const struct agent_command *command)
{
	return (monotonic_ns() - command->started_ns) / 1000;
}

static void finish(struct agent_command *command)
{
	struct buf *result = &command->result;
	int status = command->wait_status;

	if (command->state == STARTING && !settle_launch(command))
		return;
	agent_plumbing_collect(&command->plumbing);

	struct agent_overruns overruns =
		agent_overruns_of(command->all->launcher.cgroups, &command->cgroup, status != 0);

	put_u64(result, TAG_OUTCOME, outcome_of(command, overruns.oom_kills));
	agent_overruns_put(result, &overruns);
	if (WIFSIGNALED(status))
		put_u64(result, TAG_SIGNAL, (uint64_t)WTERMSIG(status));
	else
		put_u64(result, TAG_EXIT_CODE, (uint64_t)WEXITSTATUS(status));
	put_u64(result, TAG_WALL_US, wall_us(command));
	put_u64(result, TAG_CPU_US, agent_cgroup_cpu_us(&command->cgroup));
	put_u64(result, TAG_PEAK_BYTES, agent_cgroup_peak_bytes(&command->cgroup));
	release_process(command);
	if (command->plumbing.conn)
		send_exit(command, command->plumbing.conn);
	else
		limit_results(command->all, false);
	command->state = FINISHED;
}

static void leader_exited(struct agent_child *child, int status)
{
	struct agent_command *command = CONTAINER_OF(child, struct agent_command, leader);

	command->wait_status = status;
	if (!command->killed)
		finish(command);
}

static void timer_due(struct agent_timer *timer)
{
	struct agent_command *command = CONTAINER_OF(timer, struct agent_command, timer);

	if (command->lingers && command->plumbing.conn) {
		command->shared = false;
	} else if (command->lingers) {
		destroy(command);
	} else if (command->killed) {
		finish(command);
	} else {
		command->timed_out = true;
		kill_all(command);
	}
}

void agent_commands_reaped(struct agent_commands *all)
{
	for (struct agent_command *command = all->first; command; command = command->next)
		if (command->killed && command->state != FINISHED && !command->leader.pid &&
		    !agent_cgroup_populated(&command->cgroup))
			agent_timer_set(events_of(command), &command->timer, AGENT_SOON);
	tidy_later(all);
}

/* Carries out a checked AGENT_SIGNAL or AGENT_RESIZE. */
static int control(struct agent_command *command, const struct frame *frame, struct err *err)
{
	struct fields in = fields_of(frame->payload);
	int signal = (int)get_u64_or(&in, TAG_SIGNAL, 0);
	pid_t leader = command->leader.pid;

	if (!leader)
		return err_set(err, ESRCH, "command %" PRIu64 " has finished", command->number);
	if (frame->type == AGENT_RESIZE && agent_terminal_resize(command->plumbing.input.fd, &in))
		return err_set(err, ENOTTY, "command %" PRIu64 " has no terminal", command->number);
	if (signal == SIGKILL)
		kill_all(command);
	else if (signal && kill(-leader, signal)) /* a new child may have no group yet */
		kill(leader, signal);
	return 0;
}

static void client_lost(struct agent_conn *conn)
{
	struct agent_command *command = conn->owner;

	if (command->state == FINISHED)
		limit_results(command->all, command->lingers);
	agent_plumbing_detach(&command->plumbing);
	regulate(command);
}

static bool client_frame(struct agent_conn *conn, const struct frame *frame)
{
	struct agent_command *command = conn->owner;
	struct err err;
	int rc;

	/* Until the program runs, its stdin may still be carrying the request. */
	if (frame->type == AGENT_STDIN)
		return command->state != STARTING &&
		       agent_plumbing_feed(&command->plumbing, frame->payload);
	if (frame->type == AGENT_END)
		return command->state != STARTING && agent_plumbing_end_input(&command->plumbing);
	if (frame->type == AGENT_SIGNAL || frame->type == AGENT_RESIZE)
		rc = agent_request_check(frame, &err);
	else
		rc = err_set(&err, EPROTO, "frame 0x%x has no meaning for a command", frame->type);
	if (!rc)
		control(command, frame, &err); /* it may cross with the exit, so it cannot fail */
	else if (command->state != FINISHED) {
		client_lost(conn);
		agent_conn_fail(conn, rc, err.text);
	}
	return true;
}

static void client_input_ended(struct agent_conn *conn)
{
	struct agent_command *command = conn->owner;

	/* A shell on a terminal must outlive its client, whose death may reach us as this. */
	if (!command->on_terminal && !command->detach_at_start && !command->shared)
		agent_plumbing_end_input(&command->plumbing);
}

static void client_served(struct agent_conn *conn)
{
	struct agent_command *command = conn->owner;

	regulate(command);
	if (command->state != FINISHED || conn->out.len)
		return;
	agent_conn_finish(conn);
	if (!command->shared) {
		destroy(command);
		return;
	}
	if (!command->lingers)
		agent_timer_after(events_of(command), &command->timer, LINGER_MS);
	command->lingers = true;
	limit_results(command->all, true);
	command->plumbing.conn = NULL;
}

static void adopt_client(struct agent_command *command, struct agent_conn *conn)
{
	static const struct agent_conn_ops ops = {
		.frame = client_frame,
		.input_ended = client_input_ended,
		.served = client_served,
		.lost = client_lost,
	};

	conn->ops = &ops;
	conn->owner = command;
	conn->expects_input = command->plumbing.input.fd >= 0;
	command->plumbing.conn = conn;
}

static void summarise(struct buf *summary, struct fields *request, const char *default_user)
{
	struct slice rest = request->all, arg;

	put_str(summary, TAG_USER,
		get_str_or(request, TAG_USER, default_user ? default_user : AGENT_DEFAULT_USER));
	while (summary->len < MAX_SUMMARY_BYTES && field_next_tagged(&rest, TAG_ARG, &arg)) {
		size_t room = MAX_SUMMARY_BYTES - summary->len, begun = put_begin(summary, TAG_ARG);

		buf_append(summary, arg.data, min_u64(arg.len - 1, room));
		buf_append(summary, "", 1);
		put_end(summary, begun);
	}
	rest = request->all;
	if (field_next_tagged(&rest, TAG_LABEL, &arg))
		put_bytes(summary, TAG_LABEL, arg.data, arg.len);
}

static int start(struct agent_commands *all, struct agent_conn *conn, struct fields *request,
		 struct err *err)
{
	struct agent_events *events = all->launcher.events;
	uint64_t timeout_ms = get_u64_or(request, TAG_TIMEOUT_MS, 0);
	struct agent_command **link = &all->first, *command;
	uint64_t started_ns = monotonic_ns(); /* the child may finish before the launch returns */
	struct agent_process process;

	if (all->count >= AGENT_MAX_COMMANDS)
		return err_set(err, EAGAIN, "the sandbox already has %d commands",
			       AGENT_MAX_COMMANDS);
	command = malloc(sizeof(*command));

	int rc = command ? agent_launch(&all->launcher, request->all, &process, err)
			 : err_sys(err, ENOMEM, "cannot start the command");

	if (rc) {
		free(command);
		return rc;
	}
	*command = (struct agent_command){
		.all = all,
		.number = ++all->last_number,
		.started_ns = started_ns,
		.on_terminal = agent_flag(request, TAG_PTY),
		.detach_at_start = agent_flag(request, TAG_DETACH),
		.shared = agent_flag(request, TAG_SHARED),
		.pid = process.pid,
		.wait_status = SIGKILL, /* stands if the leader outlasts the grace after a kill */
		.leader = {.exited = leader_exited},
		.cgroup = process.cgroup,
		.launch_status = {.fd = process.status, .ready = launch_status_ready},
		.timer = {.fire = timer_due},
	};
	while (*link)
		link = &(*link)->next;
	*link = command;
	all->count++;
	summarise(&command->summary, request, all->launcher.setup.defaults->user);
	agent_plumbing_init(&command->plumbing, events, &process);
	agent_child_watch(events, &command->leader, process.pid);
	adopt_client(command, conn);
	if (timeout_ms)
		agent_timer_after(events, &command->timer, timeout_ms);
	if (agent_watch_set(events, &command->launch_status, EPOLLIN))
		kill_all(command);
	return 0;
}

static void attach(struct agent_command *command, struct agent_conn *conn)
{
	struct agent_conn *old = command->plumbing.conn;

	if (old) {
		agent_plumbing_detach(&command->plumbing);
		/* A stalled client may hold half a frame, so that nothing more can be said to it.
		 */
		if (old->out.len)
			agent_conn_drop(old);
		else
			agent_conn_fail(old, ECONNABORTED,
					"another client attached to the command");
	}
	adopt_client(command, conn);
	command->detach_at_start = false;
	if (command->state != STARTING)
		send_started(command, conn);
	agent_backlog_replay(&command->plumbing.backlog, &conn->out);
	if (command->state == FINISHED)
		send_exit(command, conn);
}

static void list(const struct agent_commands *all, struct buf *out)
{
	for (struct agent_command *command = all->first; command; command = command->next) {
		size_t begun = frame_begin(out, AGENT_COMMAND);

		put_identity(out, command);
		put_u64(out, TAG_ATTACHED, command->plumbing.conn != NULL);
		put_u64(out, TAG_SHARED, command->shared);
		out->failed |= command->summary.failed || command->result.failed;
		buf_append(out, command->summary.data, command->summary.len);
		if (command->state == FINISHED)
			buf_append(out, command->result.data, command->result.len);
		else
			put_u64(out, TAG_WALL_US, wall_us(command));
		frame_end(out, begun);
	}
}

int agent_commands_serve(struct agent_commands *all, struct agent_conn *conn,
			 const struct frame *request, struct err *err)
{
	struct fields in = fields_of(request->payload);
	uint64_t number = get_u64_or(&in, TAG_COMMAND, 0);
	struct agent_command *command = all->first;

	if (request->type == AGENT_EXEC)
		return start(all, conn, &in, err);
	while (command && command->number != number)
		command = command->next;
	if (request->type == AGENT_COMMANDS) {
		list(all, &conn->out);
	} else if (!command) {
		return err_set(err, ESRCH, "the sandbox has no command %" PRIu64, number);
	} else if (request->type == AGENT_ATTACH) {
		attach(command, conn);
		return 0;
	} else if (request->type == AGENT_INPUT) {
		return command->state == RUNNING
			       ? agent_feeder_start(&command->plumbing, conn, err)
			       : err_set(err, ESRCH, "command %" PRIu64 " is not running", number);
	} else {
		int rc = control(command, request, err);

		if (rc)
			return rc;
	}
	frame_put(&conn->out, FRAME_OK, (struct slice){0});
	agent_conn_finish(conn);
	return 0;
}

void agent_commands_init(struct agent_commands *all, struct agent_events *events,
			 struct agent_cgroups *cgroups, struct agent_program_setup setup)
{
	*all = (struct agent_commands){
		.launcher = {.events = events, .cgroups = cgroups, .setup = setup},
		.tidy = {.fire = tidy_due},
	};
	agent_commands_tidy(all);
}
