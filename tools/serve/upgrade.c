/* A connection that has left HTTP. The library's own thread is then busy with its TLS. */
#include <stdlib.h>

#include "tools/serve/exchange.h"
#include "tools/serve/reply.h"
#include "tools/serve/thread.h"

struct upgrade {
	upgraded_fn *run;
	void *state;
	int socket;
	struct MHD_UpgradeResponseHandle *handle;
	size_t early_len;
	uint8_t early[];
};

static void *run_upgraded(void *context)
{
	struct upgrade *upgrade = context;

	upgrade->run(upgrade->state, upgrade->socket,
		     (struct slice){upgrade->early, upgrade->early_len});
	MHD_upgrade_action(upgrade->handle, MHD_UPGRADE_ACTION_CLOSE);
	free(upgrade);
	return NULL;
}

void upgrade_take_over(void *context, struct MHD_Connection *connection, void *request,
		       const char *early, size_t early_len, MHD_socket socket,
		       struct MHD_UpgradeResponseHandle *handle)
{
	struct exchange *exchange = context;
	struct upgrade *upgrade = malloc(sizeof(*upgrade) + early_len);

	(void)connection;
	(void)request;
	if (upgrade) {
		*upgrade = (struct upgrade){exchange->upgraded, exchange->state, socket, handle,
					    early_len};
		if (early_len)
			memcpy(upgrade->early, early, early_len);
	}
	if (upgrade && !thread_start(run_upgraded, upgrade)) {
		exchange->release = NULL;
		return;
	}
	free(upgrade);
	MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
}
