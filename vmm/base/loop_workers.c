#include "vmm/base/loop_workers.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "vmm/base/fd.h"
#include "vmm/base/loop_backend.h"

#define STACK_BYTES (256 * KIB)

static ssize_t perform(const struct loop_op *op)
{
	switch (op->kind) {
	case LOOP_READV:
		return preadv(op->fd, op->iov, (int)op->iov_count, (off_t)op->offset);
	case LOOP_WRITEV:
		return pwritev(op->fd, op->iov, (int)op->iov_count, (off_t)op->offset);
	case LOOP_FDATASYNC:
		return fdatasync(op->fd);
	default:
		return fallocate(op->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				 (off_t)op->offset, (off_t)op->len);
	}
}

/* Called with the lock, which it drops for the I/O. */
static void perform_first(struct loop_workers *workers)
{
	struct loop_op *op = workers->first;

	workers->first = op->next_started;
	if (!workers->first)
		workers->last = &workers->first;
	pthread_mutex_unlock(&workers->lock);

	ssize_t result = perform(op);

	op->result = result < 0 ? -errno : (int)result;
	pthread_mutex_lock(&workers->lock);
	if (!workers->finished)
		fd_signal(workers->finished_fd);
	loop_list_add(&workers->finished, op);
	workers->unfinished--;
}

static void *work(void *context)
{
	struct loop_workers *workers = context;

	pthread_mutex_lock(&workers->lock);
	while (!workers->stopping) {
		if (workers->first)
			perform_first(workers);
		else
			pthread_cond_wait(&workers->wanted, &workers->lock);
	}
	pthread_mutex_unlock(&workers->lock);
	return NULL;
}

static void add_thread(struct loop_workers *workers)
{
	pthread_attr_t attributes;
	sigset_t all, usual;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	/* The thread inherits this mask, and so takes no signal that is meant for the others. */
	sigfillset(&all);
	sigdelset(&all, SIGSYS);
	pthread_sigmask(SIG_BLOCK, &all, &usual);
	if (!pthread_create(&workers->thread[workers->count], &attributes, work, workers))
		workers->count++;
	pthread_sigmask(SIG_SETMASK, &usual, NULL);
	pthread_attr_destroy(&attributes);
}

void loop_workers_submit(struct loop_workers *workers, struct loop_op *op)
{
	pthread_mutex_lock(&workers->lock);
	op->next_started = NULL;
	*workers->last = op;
	workers->last = &op->next_started;
	if (++workers->unfinished > workers->count && workers->count < LOOP_MAX_WORKERS)
		add_thread(workers);
	/* At the host's limit on threads, a slow disk is better than none. */
	if (!workers->count)
		perform_first(workers);
	pthread_mutex_unlock(&workers->lock);
	pthread_cond_signal(&workers->wanted);
}

struct loop_op *loop_workers_collect(struct loop_workers *workers)
{
	eventfd_t signals;

	/* Before the list is taken, so that no later signal is lost. */
	eventfd_read(workers->finished_fd, &signals);
	pthread_mutex_lock(&workers->lock);

	struct loop_op *finished = workers->finished;

	workers->finished = NULL;
	pthread_mutex_unlock(&workers->lock);
	return finished;
}

int loop_workers_init(struct loop_workers *workers)
{
	*workers = (struct loop_workers){
		.finished_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.wanted = PTHREAD_COND_INITIALIZER,
		.last = &workers->first,
	};
	return workers->finished_fd < 0 ? -errno : 0;
}

void loop_workers_fini(struct loop_workers *workers)
{
	pthread_mutex_lock(&workers->lock);
	workers->stopping = true;
	pthread_cond_broadcast(&workers->wanted);
	pthread_mutex_unlock(&workers->lock);
	for (unsigned i = 0; i < workers->count; i++)
		pthread_join(workers->thread[i], NULL);
	pthread_cond_destroy(&workers->wanted);
	pthread_mutex_destroy(&workers->lock);
	fd_close(&workers->finished_fd);
}
