#include "tools/remote/parallel.h"

#include <pthread.h>
#include <stdatomic.h>

#include "vmm/base/util.h"

#define MOST_THREADS 64

struct batch {
	parallel_fn *job;
	void *context;
	size_t count;
	_Atomic size_t next;
	_Atomic int failure;
	struct err *err; /* written by whoever sets `failure` */
};

static void *work(void *context)
{
	struct batch *batch = context;

	for (size_t index; !batch->failure && (index = batch->next++) < batch->count;) {
		struct err err = {0};
		int rc = batch->job(batch->context, index, &err);

		if (rc && atomic_compare_exchange_strong(&batch->failure, &(int){0}, rc))
			*batch->err = err;
	}
	return NULL;
}

int parallel_each(size_t count, unsigned threads, parallel_fn *job, void *context, struct err *err)
{
	struct batch batch = {.job = job, .context = context, .count = count, .err = err};
	size_t wanted = min_u64(min_u64(threads, MOST_THREADS), count), started = 0;
	pthread_t helper[MOST_THREADS];

	/* With fewer threads it only takes longer. */
	while (started + 1 < wanted && !pthread_create(&helper[started], NULL, work, &batch))
		started++;
	work(&batch);
	while (started)
		pthread_join(helper[--started], NULL);
	return batch.failure;
}
