#include "tools/serve/ended.h"

#include "snapshot/sandbox_dir.h"
#include "tools/serve/thread.h"
#include "vmm/base/text.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t noted;
static struct {
	char id[SANDBOX_ID_BYTES];
	const struct tenant *owner;
} ring[ENDED_REMEMBERED];

void ended_note(const char *id, const struct tenant *owner)
{
	SCOPED_LOCK(&lock);
	size_t place = noted++ % ENDED_REMEMBERED;

	text_copy(ring[place].id, sizeof(ring[place].id), id);
	ring[place].owner = owner;
}

bool ended_was_owned_by(const char *id, const struct tenant *tenant)
{
	SCOPED_LOCK(&lock);

	for (size_t i = 0; i < min_u64(noted, ENDED_REMEMBERED); i++)
		if (ring[i].owner == tenant && !strcmp(ring[i].id, id))
			return true;
	return false;
}
