#include "tests/fuzz/keeper_rig.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/keeper/state.h"

#define TURNS 8
#define SANDBOX_ID "0123456789abcdef"

typeof(keeper_dial_guest) __wrap_keeper_dial_guest;
typeof(keeper_send) __wrap_keeper_send;
typeof(keeper_await) __wrap_keeper_await;
typeof(keeper_begin_wake) __wrap_keeper_begin_wake;
typeof(keeper_send_spare) __wrap_keeper_send_spare;
typeof(keeper_end) __wrap_keeper_end;
typeof(keeper_pause) __wrap_keeper_pause;
typeof(keeper_snapshot) __wrap_keeper_snapshot;
typeof(keeper_rollback) __wrap_keeper_rollback;
typeof(serve_bind) __wrap_serve_bind;

static int client, guest, gateway;
static bool host_fails, relays_bytes, has_had_gateway;
static struct slice monitor_reply;
static struct buf heard; /* by the client */

static int outcome(struct err *err)
{
	bool fails = host_fails;

	host_fails = false;
	return fails ? err_set(err, ENOENT, "the script asked for a failure") : 0;
}

int __wrap_keeper_dial_guest(struct keeper *keeper, uint32_t port, bool announce, struct err *err)
{
	int pair[2], rc = outcome(err);

	check(keeper->stage == STAGE_READY && announce == (port != AGENT_PORT));
	if (rc)
		return rc;
	socket_pair(pair);
	fd_close(&guest);
	guest = pair[0];
	relays_bytes = announce;
	return pair[1];
}

int __wrap_keeper_send(struct keeper *keeper, uint16_t type, const struct buf *fields,
		       const struct frame_fds *fds, struct err *err)
{
	(void)keeper;
	(void)type;
	(void)fds;
	check(!fields || !fields_of(buf_slice(fields)).bad);
	return outcome(err);
}

int __wrap_keeper_await(struct keeper *keeper, struct buf *storage, struct fields *reply,
			struct err *err)
{
	(void)keeper;
	buf_append(storage, monitor_reply.data, monitor_reply.len);
	*reply = fields_of(buf_slice(storage));
	return outcome(err);
}

void __wrap_keeper_begin_wake(struct keeper *keeper, enum wake_kind kind)
{
	keeper->stage = STAGE_WAKING;
	keeper->wake_sent = kind;
}

void __wrap_keeper_send_spare(struct keeper *keeper)
{
	keeper->spare_sent = true;
}

void __wrap_keeper_end(struct keeper *keeper, enum keeper_fate fate, int code,
		       const struct err *reason)
{
	keeper->stage = STAGE_ENDING;
	keeper->fate = fate;
	keeper->end_code = code;
	keeper->end_reason = *reason;
}

int __wrap_keeper_pause(struct keeper *keeper, struct err *err)
{
	check(keeper->stage == STAGE_READY);
	return outcome(err);
}

int __wrap_keeper_snapshot(struct keeper *keeper, const char *name, struct err *err)
{
	int rc = name ? store_check_name("snapshot", name, err) : 0;

	keeper->chain.head.id++;
	return rc ? rc : outcome(err);
}

int __wrap_keeper_rollback(struct keeper *keeper, const char *reference, struct err *err)
{
	check(keeper->stage == STAGE_READY && reference[0] != '/' && !strstr(reference, "/../"));
	return outcome(err);
}

/* The real one starts a thread, which would outlive the input. */
int __wrap_serve_bind(struct keeper *keeper, struct link *link, struct fields *in, struct err *err)
{
	int rc = outcome(err);

	(void)keeper;
	(void)in;
	if (!rc)
		link_reply(link, &(struct buf){0}, LINK_CLOSING);
	return rc;
}

static void turn(struct keeper *keeper)
{
	struct link *link = keeper->link[0];
	struct pollfd watch[2];

	if (keeper->network.configure_due)
		network_wake_gateway(keeper);
	gateway_service(keeper);
	receive_all(gateway, NULL);
	for (int i = 0; i < TURNS && link->state != LINK_DONE; i++) {
		link_watch(link, watch);
		if (poll(watch, 2, 0) <= 0)
			return;
		link_service(link, watch);
		keeper_serve_requests(keeper);
	}
}

/* Returns the peer of the socket that goes with the first byte. */
static int send_with_socket(int to, struct slice record)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(int))];
	} control = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
	SCOPED_BUF bytes = {0};
	int pair[2];

	frames_of(record, &bytes);
	socket_pair(pair);
	memcpy(CMSG_DATA(&control.header), &pair[1], sizeof(int));
	sendmsg(to,
		&(struct msghdr){.msg_iov = &(struct iovec){bytes.data, bytes.len},
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = sizeof(control)},
		MSG_DONTWAIT | MSG_NOSIGNAL);
	fd_close(&pair[1]);
	return pair[0];
}

/* As for a sandbox that was started with rules. */
static void start_gateway(struct keeper *keeper)
{
	int pair[2];

	if (keeper->network.gateway.channel >= 0 || keeper->stage == STAGE_ENDING)
		return;
	socket_pair(pair);
	fd_close(&gateway);
	gateway = pair[0];
	keeper->network.gateway.channel = pair[1];
	network_note_wanted(keeper);
}

static void take_step(struct keeper *keeper, struct field step)
{
	int *actor = step.tag == CLIENT_SENDS || step.tag == CLIENT_SHUTS ? &client : &guest;
	SCOPED_BUF bytes = {0};

	if (step.tag == CLIENT_SENDS || step.tag == GUEST_SENDS) {
		frames_of(step.value, &bytes);
		send_some(*actor, buf_slice(&bytes));
	} else if (step.tag == CLIENT_SHUTS || step.tag == GUEST_SHUTS) {
		if (shutdown(*actor, take(&step.value, 1) % 4))
			fd_close(actor);
	} else if (step.tag == BOTH_READ) {
		receive_all(client, &heard);
		receive_all(guest, NULL);
	} else if (step.tag == HOST_FAILS) {
		host_fails = true;
	} else if (step.tag == MONITOR_REPLIES) {
		monitor_reply = step.value;
	} else if (step.tag == CLIENT_PASSES) {
		fd_close(&gateway);
		gateway = send_with_socket(client, step.value);
	} else if (step.tag == GATEWAY_STARTS) {
		start_gateway(keeper);
	} else if (step.tag == GATEWAY_SENDS) {
		has_had_gateway = true;
		close(send_with_socket(gateway, step.value));
	} else if (step.tag == GATEWAY_ENDS) {
		fd_close(&gateway);
	}
}

/* Only the keeper says what was denied, and only in words that are safe to print. */
static void check_denials(struct slice exit)
{
	for (struct slice denial; field_next_tagged(&exit, TAG_DENIED, &denial);) {
		struct fields in = fields_of(denial);
		SCOPED_BUF text = {0};

		buf_printf(&text, "%s%s%s%s", get_str(&in, DENIED_HOST),
			   get_str(&in, DENIED_PROTOCOL), get_str_or(&in, DENIED_REASON, ""),
			   get_str_or(&in, DENIED_FIX, ""));
		check(!in.bad && has_had_gateway);
		for (size_t i = 0; i < text.len; i++)
			check(text.data[i] >= ' ' && text.data[i] <= '~');
	}
}

/* Whatever the guest says, the client hears only well-formed frames, and never a request. */
static void check_heard(void)
{
	struct slice rest = buf_slice(&heard);
	struct frame frame;
	int size;

	while ((size = frame_peek(rest, AGENT_MAX_PAYLOAD, &frame)) > 0) {
		check(frame.type <= FRAME_ERROR ||
		      (frame.type > AGENT_LAST_REQUEST && frame.type <= AGENT_LAST_RAW));
		check(frame.type >= AGENT_STDIN || !fields_of(frame.payload).bad);
		if (frame.type == AGENT_EXIT)
			check_denials(frame.payload);
		rest = (struct slice){rest.data + size, rest.len - (size_t)size};
	}
	check(!size);
}

/* Each line is printable JSON. Returns how many are results. */
static uint64_t check_trail(struct trail *trail)
{
	SCOPED_BUF text = {0};
	uint64_t results = 0;

	lseek(trail->fd, 0, SEEK_SET);
	check(!fd_read_to_end(trail->fd, &text, TRAIL_FILE_BYTES));
	for (size_t start = 0, end = 0; start < text.len; start = ++end) {
		for (; end < text.len && text.data[end] != '\n'; end++)
			check(text.data[end] >= ' ');

		json_t *event =
			json_loadb((char *)text.data + start, end - start, JSON_ALLOW_NUL, NULL);

		check(event && end < text.len);
		results += !strcmp(json_string_value(json_object_get(event, "event")), "result");
		json_decref(event);
	}
	fd_close(&trail->fd);
	return results;
}

/* The file holds the settings that are in force, whatever was refused on the way. */
static void check_settings(const struct keeper *keeper)
{
	const struct buf *in_force = &keeper->network.settings;
	SCOPED_BUF stored = {0};
	struct err err;

	check(!settings_read(keeper->store, keeper->record, &stored, &err));
	check(stored.len == in_force->len &&
	      (!stored.len || !memcmp(stored.data, in_force->data, stored.len)));
}

static struct keeper *open_keeper(int socket)
{
	static struct store store;
	static struct sandbox_record record;
	static struct launch launch;
	static struct keeper keeper;
	struct err err;

	if (!store.path[0])
		check(!store_open_at(&store, scratch_folder(), &err));
	record = (struct sandbox_record){.memory = GIB};
	memcpy(record.id, SANDBOX_ID, sizeof(record.id) - 1);
	check(!mkdirat(store.dir, sandbox_folder(record.id).text, 0700));
	keeper = (struct keeper){
		.launch = &launch,
		.store = &store,
		.record = &record,
		.folder = openat(store.dir, sandbox_folder(record.id).text, O_RDONLY | O_CLOEXEC),
		.chain.folder = sandbox_folder(record.id),
		.monitor.channel = -1,
		.monitor.memory_usage = open("/proc/self/statm", O_RDONLY | O_CLOEXEC),
		.audit = {.trail = {&store, record.id, memfd_create("trail", MFD_CLOEXEC), 0,
				    TRAIL_MAIN},
			  .counters = &record.counters,
			  .enabled = true},
		.link = {link_create(socket)},
		.link_count = 1,
		.stage = STAGE_READY,
		.agent = -1,
		.starter = -1,
		.network = NO_NETWORK,
	};
	keeper.audit.network.trail = (struct trail){
		&store, record.id, memfd_create("network", MFD_CLOEXEC), 0, TRAIL_NETWORK};
	keeper.network.agent_is_able = true;
	return &keeper;
}

static void close_keeper(struct keeper *keeper)
{
	keeper_release_hold(keeper, keeper->link[0]);
	check_settings(keeper);
	keeper->stage = STAGE_ENDING;
	fd_close(&gateway);
	network_finish(keeper);
	buf_free(&keeper->network.refusals.recent);
	link_destroy(keeper->link[0]);
	/* Each request that was logged has one result. */
	check(check_trail(&keeper->audit.trail) ==
	      keeper->record->counters.value[COUNTER_REQUESTS]);
	check(!check_trail(&keeper->audit.network.trail));
	fd_close(&keeper->monitor.memory_usage);
	fd_close(&keeper->folder);
	check(empty_folder(keeper->store->dir, "sandboxes") == 1);
}

void keeper_rig_run(struct slice script)
{
	int pair[2];

	socket_pair(pair);
	/* Small, so that the relay soon has to wait for its client. */
	setsockopt(pair[1], SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int));

	struct keeper *keeper = open_keeper(pair[1]);

	client = pair[0];
	guest = gateway = -1;
	host_fails = relays_bytes = has_had_gateway = false;
	monitor_reply = (struct slice){0};
	for (struct field step; field_next(&script, &step); turn(keeper))
		take_step(keeper, step);
	receive_all(client, &heard);
	if (!relays_bytes && !keeper->link[0]->dial.accepted)
		check_heard();
	close_keeper(keeper);
	fd_close(&client);
	fd_close(&guest);
	buf_free(&heard);
}
