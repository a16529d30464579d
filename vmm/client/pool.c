/* Making, asking and ending pools. */
#include "vmm/client/pool.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/base/process.h"
#include "vmm/base/text.h"
#include "vmm/client/pool_dir.h"
#include "vmm/client/pull.h"
#include "vmm/protocol/pool.h"

#define ANSWER_MS 60000
#define RETRY_US 2000

/* -ENOENT if it has no manager. */
static int connect_to_manager(const struct store *store, const char *folder)
{
	for (uint64_t deadline = deadline_after_ms(ANSWER_MS); monotonic_ns() < deadline;) {
		int fd = pool_dir_connect(store, folder);

		if (fd != -ENOENT && fd != -ECONNREFUSED && fd != -EAGAIN)
			return fd;
		if (pool_dir_probe(store, folder))
			return -ENOENT;
		usleep(RETRY_US); /* it is starting or ending */
	}
	return -ETIMEDOUT;
}

/* Returns the manager's status in *status, unless that is NULL. -ESRCH if it has gone. */
static int call(const struct store *store, const char *folder, uint16_t type, struct slice fields,
		json_t **status, struct err *err)
{
	SCOPED_FD connection = connect_to_manager(store, folder);
	uint64_t deadline = type == POOL_RESIZE ? 0 : deadline_after_ms(ANSWER_MS);
	SCOPED_BUF storage = {0};
	struct frame frame;
	int rc = connection < 0 ? connection : frame_send(connection, type, fields, deadline);

	if (!rc)
		rc = frame_receive(connection, &storage, CONTROL_MAX_PAYLOAD, &frame, deadline);
	if (rc == -ENOENT || rc == -EPIPE)
		return err_set(err, ESRCH, "the pool's manager has ended");
	if (rc)
		return err_sys(err, rc, "cannot hear from the manager of %s/%s", store->path,
			       folder);
	if (frame.type != FRAME_OK)
		return frame_error(&frame, err);

	struct fields reply = fields_of(frame.payload);

	if (status && !(*status = json_loads(get_str(&reply, POOL_REPORT), 0, NULL)))
		return err_set(err, EPROTO, "the pool's manager sent nonsense");
	return 0;
}

/* The manager leaves the folder that these may be relative to. */
static int make_paths_absolute(struct store *store, struct pool_plan *plan, char kernel[PATH_MAX],
			       struct err *err)
{
	char path[PATH_MAX];

	if (!realpath(store->path, path))
		return err_sys(err, errno, "cannot find the store %s", store->path);
	text_copy(store->path, sizeof(store->path), path);
	if (!plan->options.kernel)
		return 0;
	if (!realpath(plan->options.kernel, kernel))
		return err_sys(err, errno, "cannot open the kernel %s", plan->options.kernel);
	plan->options.kernel = kernel;
	return 0;
}

/* Leaves the client's session and its descriptors, so that nothing waits on this process. */
static int manage_in_background(struct client *client, const struct pool_plan *plan,
				const char *folder, int lock, int listener)
{
	const int keep[] = {client->store.dir, lock, listener};
	struct err unheard;

	setsid();
	ignore_failure(process_silence_streams()); /* each keeper tries again, and reports */
	fd_close_others(keep, ARRAY_LEN(keep));
	return pool_manage(client, plan, folder, listener, &unheard) ? EXIT_VMM_FAILED : 0;
}

static int begin_manager(struct client *client, struct pool_plan plan, const char *folder,
			 struct err *err)
{
	SCOPED_FD lock = pool_dir_create(&client->store, folder, err);
	SCOPED_FD listener = lock < 0 ? lock : pool_dir_listen(lock, err);

	if (listener < 0)
		return listener;
	if (plan.foreground)
		return pool_manage(client, &plan, folder, listener, err);
	plan.min = 0; /* until it is asked, so that a failure has someone to hear it */

	pid_t manager = fork();

	if (!manager)
		_exit(manage_in_background(client, &plan, folder, lock, listener));
	return manager < 0 ? err_sys(err, errno, "cannot start the pool's manager") : 0;
}

static int set_in_background(struct client *client, const struct pool_plan *plan,
			     const char *folder, struct err *err)
{
	uint64_t deadline = deadline_after_ms(ANSWER_MS);
	SCOPED_BUF sizes = {0};
	struct err ignored; /* the first failure is the one to report */

	put_u64(&sizes, POOL_MIN, plan->min);
	put_u64(&sizes, POOL_MAX, plan->max);
	for (;; usleep(RETRY_US)) {
		int rc = begin_manager(client, *plan, folder, err);
		bool is_new = !rc;

		if (rc && rc != -EWOULDBLOCK)
			return rc;
		rc = call(&client->store, folder, POOL_RESIZE, buf_slice(&sizes), NULL, err);
		if (rc && is_new)
			ignore_failure(call(&client->store, folder, POOL_END, slice_of_str(""),
					    NULL, &ignored));
		/* The lock may have been that of a manager that was ending, or of a sweep. */
		if (rc != -ESRCH || is_new || monotonic_ns() >= deadline)
			return rc;
	}
}

static int set_in_foreground(struct client *client, const struct pool_plan *plan,
			     const char *folder, struct err *err)
{
	int rc;

	while ((rc = begin_manager(client, *plan, folder, err)) == -EWOULDBLOCK)
		if (call(&client->store, folder, POOL_STATUS, slice_of_str(""), NULL, err) !=
		    -ESRCH)
			return err_set(err, EEXIST,
				       "it has a manager already (run: vmm pool rm %s)",
				       plan->options.from);
	return rc;
}

int pool_set(struct client *client, const struct pool_plan *given, struct err *err)
{
	struct pool_plan plan = *given;
	const char *from = plan.options.from;
	char kernel[PATH_MAX];
	struct launch launch;
	uint64_t source;
	int rc = make_paths_absolute(&client->store, &plan, kernel, err);

	if (rc || (rc = image_pull_if_missing(&client->store, from, err)) ||
	    (rc = launch_for_pool(client, &plan.options, &launch, &source, err)))
		return rc;

	bool is_image = store_reference_id(&client->store, store_path("images", from).text);
	struct store_path folder = pool_folder(&plan.options, is_image);

	if (!is_image) /* or its listing would claim a default that a snapshot ignores */
		plan.options.cpu_baseline = BASELINE_HOST;
	rc = (plan.foreground ? set_in_foreground : set_in_background)(client, &plan, folder.text,
								       err);
	return rc ? err_wrap(err, rc, "cannot keep a pool of %s", from) : 0;
}

struct round {
	const struct store *store;
	uint16_t type;
	json_t *statuses;
	int answers, failure;
	struct err *err;
};

static void await_exit(json_t *status)
{
	SCOPED_FD manager =
		pidfd_open((pid_t)json_integer_value(json_object_get(status, "manager_pid")), 0);

	/* It has let go of everything, so nothing hangs on this. */
	if (manager >= 0)
		ignore_failure(fd_wait(manager, POLLIN, monotonic_ns() + NS_PER_S));
}

static int ask_one(void *context, const char *folder)
{
	struct round *round = context;
	json_t *status = NULL;
	struct err err;
	int rc = call(round->store, folder, round->type, slice_of_str(""), &status, &err);

	if (rc && rc != -ESRCH) {
		round->failure = rc;
		*round->err = err;
	}
	round->answers += !rc;
	if (!rc && round->type == POOL_END)
		await_exit(status);
	if (!rc && round->statuses)
		json_array_append(round->statuses, status);
	json_decref(status);
	return 0;
}

static int ask_each(struct round round, const char *from)
{
	int rc = pool_dir_each(round.store, from, ask_one, &round);

	if (rc)
		return err_sys(round.err, rc, "cannot list the pools in %s", round.store->path);
	return round.failure ? round.failure : round.answers;
}

int pool_list(struct client *client, json_t *array, struct err *err)
{
	int rc = ask_each((struct round){&client->store, POOL_STATUS, array, .err = err}, NULL);

	return rc < 0 ? rc : 0;
}

int pool_end(struct client *client, const char *from, struct err *err)
{
	return ask_each((struct round){&client->store, POOL_END, .err = err}, from);
}

void pool_refresh(struct client *client)
{
	struct err ignored; /* the manager also looks by itself */

	ask_each((struct round){&client->store, POOL_REFRESH, .err = &ignored}, NULL);
}
