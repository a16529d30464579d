#include "tools/serve/thread.h"

int thread_start(void *(*run)(void *), void *context)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);

	int rc = pthread_create(&thread, &attributes, run, context);

	pthread_attr_destroy(&attributes);
	return -rc;
}
