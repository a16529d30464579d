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

static int client, guest;
static bool host_fails, relays_bytes;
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

static void turn(struct keeper *keeper)
{
	struct link *link = keeper->link[0];
	struct pollfd watch[2];

	for (int i = 0; i < TURNS && link->state != LINK_DONE; i++) {
		link_watch(link, watch);
		if (poll(watch, 2, 0) <= 0)
			return;
		link_service(link, watch);
		keeper_serve_requests(keeper);
	}
}

static void take_step(struct field step)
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
		rest = (struct slice){rest.data + size, rest.len - (size_t)size};
	}
	check(!size);
}

/* Each line is printable JSON, and each request that was logged has one result. */
static void check_trail(const struct keeper *keeper)
{
	SCOPED_BUF text = {0};
	uint64_t results = 0;

	lseek(keeper->audit.trail.fd, 0, SEEK_SET);
	check(!fd_read_to_end(keeper->audit.trail.fd, &text, TRAIL_FILE_BYTES));
	for (size_t start = 0, end = 0; start < text.len; start = ++end) {
		for (; end < text.len && text.data[end] != '\n'; end++)
			check(text.data[end] >= ' ');

		json_t *event =
			json_loadb((char *)text.data + start, end - start, JSON_ALLOW_NUL, NULL);

		check(event && end < text.len);
		results += !strcmp(json_string_value(json_object_get(event, "event")), "result");
		json_decref(event);
	}
	check(results == keeper->record->counters.value[COUNTER_REQUESTS]);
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
	return &keeper;
}

static void close_keeper(struct keeper *keeper)
{
	keeper_release_hold(keeper, keeper->link[0]);
	link_destroy(keeper->link[0]);
	check_trail(keeper);
	fd_close(&keeper->audit.trail.fd);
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
	guest = -1;
	host_fails = relays_bytes = false;
	monitor_reply = (struct slice){0};
	for (struct field step; field_next(&script, &step); turn(keeper))
		take_step(step);
	receive_all(client, &heard);
	if (!relays_bytes)
		check_heard();
	close_keeper(keeper);
	fd_close(&client);
	fd_close(&guest);
	buf_free(&heard);
}
