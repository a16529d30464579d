/* The life of a pool's manager. */
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/process.h"
#include "vmm/client/pool.h"
#include "vmm/client/pool_dir.h"
#include "vmm/client/pool_state.h"

#define OUT_OF_DESCRIPTORS_US 10000

static int watch(const struct pool *pool, int *fd)
{
	return epoll_ctl(pool->epoll, EPOLL_CTL_ADD, *fd, &(struct epoll_event){EPOLLIN, {fd}});
}

static int set_up(struct pool *pool, struct err *err)
{
	sigset_t fatal = process_block_termination(SIG_BLOCK);

	/* A child's channel tells of its end, and a claimed one is no longer its concern. */
	signal(SIGCHLD, SIG_IGN);
	prctl(PR_SET_NAME, "vmm-pool");
	fd_raise_limit();
	pool->signals = signalfd(-1, &fatal, SFD_CLOEXEC);
	pool->epoll = epoll_create1(EPOLL_CLOEXEC);
	if (pool->signals < 0 || pool->epoll < 0 || watch(pool, &pool->signals) ||
	    watch(pool, &pool->listener))
		return err_sys(err, errno, "cannot start the pool's manager");
	return 0;
}

static void accept_client(struct pool *pool)
{
	int fd = accept4(pool->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd < 0 && errno != EAGAIN)
		usleep(OUT_OF_DESCRIPTORS_US);

	struct peer *client = fd < 0 ? NULL : peer_add(pool, fd, PEER_NEW);

	/* Its request has most often arrived with it. */
	if (client)
		requests_hear_client(pool, client);
}

/* One event at a time, since any of them can drop another's peer. */
static void wait_once(struct pool *pool, uint64_t deadline)
{
	struct signalfd_siginfo notice;
	struct epoll_event event;

	if (epoll_wait(pool->epoll, &event, 1, poll_timeout(deadline)) != 1)
		return;

	struct peer *peer = event.data.ptr;

	if (event.data.ptr == &pool->listener)
		accept_client(pool);
	else if (event.data.ptr == &pool->signals)
		pool->ending |= read(pool->signals, &notice, sizeof(notice)) > 0;
	else if (peer->state < PEER_TRIAL)
		requests_hear_client(pool, peer);
	else
		stock_hear_child(pool, peer);
}

int pool_manage(struct client *client, const struct pool_plan *plan, const char *folder,
		int listener, struct err *err)
{
	struct pool pool = {.client = client, .options = plan->options, .listener = listener};
	struct err ended;
	int rc = set_up(&pool, err);

	demand_resize(&pool.demand, plan->min, plan->max);
	while (!rc) {
		uint64_t deadline = stock_adjust(&pool);

		if (pool.ending && !pool.peers[PEER_LEAVING].count)
			break;
		requests_answer_waiting(&pool);
		wait_once(&pool, deadline);
	}
	pool_dir_remove(&client->store, folder);
	requests_fail_waiting(&pool, err_set(&ended, ECANCELED, "it has been removed"), &ended);
	requests_answer_waiting(&pool);
	return rc;
}
