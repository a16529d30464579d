/* It is the text of a symbolic link, which needs no block of a disk that may be full. */
#include "snapshot/host_lease.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define LEASE_LINK "lease"
#define NEXT_LINK LEASE_LINK ".new"

struct lease_text {
	char text[64];
};

static struct lease_text lease_text(struct store *store, uint64_t until_ns)
{
	struct lease_text lease = {0};

	snprintf(lease.text, sizeof(lease.text), "%016" PRIx64 "@%s", until_ns,
		 store_boot_id(store));
	return lease;
}

int host_lease_write(struct store *store, uint64_t until_ns, struct err *err)
{
	struct lease_text lease = lease_text(store, until_ns);

	unlinkat(store->dir, NEXT_LINK, 0);
	if (symlinkat(lease.text, store->dir, NEXT_LINK) ||
	    renameat(store->dir, NEXT_LINK, store->dir, LEASE_LINK))
		return err_sys(err, errno, "cannot write %s/" LEASE_LINK, store->path);
	return 0;
}

uint64_t host_lease_read(struct store *store)
{
	struct lease_text found = {0};

	if (readlinkat(store->dir, LEASE_LINK, found.text, sizeof(found.text) - 1) < 0)
		return 0;

	uint64_t until_ns = store_parse_id(found.text);
	struct lease_text expected = lease_text(store, until_ns);

	return strcmp(found.text, expected.text) ? 0 : until_ns;
}

int host_lease_check(struct store *store, struct err *err)
{
	if (host_lease_read(store) > clock_ns(CLOCK_BOOTTIME))
		return 0;
	return host_lease_missing(err);
}

int host_lease_missing(struct err *err)
{
	return err_set(
		err, EHOSTUNREACH,
		"the sandbox belongs to a fleet, and this host has no lease (start vmm serve "
		"--store, and see that it reaches its bucket)");
}
