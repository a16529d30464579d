#include "tools/serve/egress_change.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "tools/serve/egress.h"
#include "tools/serve/egress_rules.h"
#include "tools/serve/shape.h"
#include "tools/serve/thread.h"
#include "vmm/base/fd.h"
#include "vmm/client/network.h"

/* In a record that may be ahead of its sandbox. Stored settings do not show a header's value. */
#define PENDING "networkPending"

/* 1 if the sandbox's stored settings are not `wanted`, its published ports aside. */
static int differs(struct hosted *sandbox, const struct buf *wanted, struct err *err)
{
	struct sandbox handle = hosted_handle(sandbox);
	SCOPED_BUF stored = {0};
	SCOPED_BUF rest = {0};
	int rc = sandbox_read_network(&handle, &stored, err);

	if (rc)
		return rc;
	settings_drop_ports(buf_slice(&stored), 0, &rest);
	return rest.len != wanted->len ||
	       (rest.len && memcmp(rest.data, wanted->data, rest.len) != 0);
}

static int change_running(struct hosted *sandbox, struct err *err)
{
	json_auto_t *record = hosted_record(sandbox);
	SCOPED_WORDS arguments = {0};
	SCOPED_WORDS env = {0};

	words_add(&arguments, "net");
	words_add(&arguments, "--clear");

	int rc = egress_words(sandbox->server, record, &arguments, &env, err);

	words_add(&arguments, "%s", sandbox->id);
	return rc ? rc : program_run(sandbox->server, &arguments, &env, NULL, err);
}

/* Hold its folder's lock. One that never had a network stays without. */
static int change_paused(struct hosted *sandbox, int folder, const struct buf *wanted,
			 struct err *err)
{
	static const char draft[] = SANDBOX_NETWORK ".new";
	const struct store *store = &sandbox->server->client.store;
	struct sandbox_record record;
	SCOPED_BUF old = {0};
	SCOPED_BUF new = {0};
	int rc = sandbox_record_read(store, sandbox->id, &record, err);

	if (rc || !record.policy.networked || (rc = settings_read(store, &record, &old, err)) ||
	    (rc = settings_apply(buf_slice(&old),
				 &(struct net_change){SETTINGS_OF_GATEWAY, buf_slice(wanted)}, &new,
				 err)))
		return rc;

	SCOPED_FD file = openat(folder, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	rc = file < 0 ? -errno : fd_write_all(file, new.data, new.len);
	if (!rc && (fsync(file) || renameat(folder, draft, folder, SANDBOX_NETWORK)))
		rc = -errno;
	return rc ? err_sys(err, rc, "cannot write its network settings") : 0;
}

/* The changes that give a record the network of `from`, as yet unconfirmed. */
static json_t *network_members(json_t *from)
{
	json_t *network = json_object_get(from, "network");

	return json_pack(
		"{s:o, s:O?, s:b, s:b}", "network", network ? json_incref(network) : json_object(),
		"headers", json_object_get(from, "headers"), "allow_internet_access",
		!json_is_false(json_object_get(from, "allow_internet_access")), PENDING, true);
}

int egress_replace(struct hosted *sandbox, json_t *request, struct err *err)
{
	static const char *const fixed[] = {"allowPublicTraffic", "maskRequestHost",
					    "exposeLocalhostPorts"};
	SCOPED_LOCK(&sandbox->turn);
	json_auto_t *old = hosted_record(sandbox);
	SCOPED_BUF wanted = {0};
	struct err ignored;

	hosted_note_state(sandbox);
	if (sandbox->is_paused)
		return err_set(err, EHOSTDOWN, "sandbox %s is paused (connect to it first)",
			       sandbox->id);
	for (size_t i = 0; i < ARRAY_LEN(fixed); i++) {
		json_t *value = json_object_get(json_object_get(old, "network"), fixed[i]);

		if (value)
			json_object_set(json_object_get(request, "network"), fixed[i], value);
	}

	int rc = egress_settings(sandbox->server, request, &wanted, err);

	if (rc || (rc = hosted_amend(sandbox, network_members(request), err)))
		return rc;
	if (!(rc = change_running(sandbox, err)))
		return hosted_amend(sandbox, json_pack("{s:b}", PENDING, false), err);
	/* A guest that does not answer fails a change that is in force all the same. */
	if (differs(sandbox, &wanted, &ignored))
		ignore_failure(hosted_amend(sandbox, network_members(old), &ignored));
	return rc;
}

/* Leaves in its record what the ceiling still grants, or no way out if that cannot be had. */
static int drop_excess(struct hosted *sandbox, bool drops_all, struct err *err)
{
	json_auto_t *record = hosted_record(sandbox);
	json_t *network = json_copy(json_object_get(record, "network"));
	json_t *changes = json_pack("{s:o}", "network", network ? network : json_object());

	network = json_object_get(changes, "network");
	json_object_set_new(
		network, "allowOut",
		egress_rules_granted(drops_all ? NULL : json_object_get(network, "allowOut")));
	if (drops_all)
		json_object_set_new(changes, "allow_internet_access", json_false());
	err_format_prefix(err, "warning: sandbox %s loses rules", sandbox->id);
	err_report(err);
	return hosted_amend(sandbox, changes, err);
}

static int settings_of(struct hosted *sandbox, struct buf *settings, struct err *err)
{
	json_auto_t *record = hosted_record(sandbox);

	buf_free(settings);
	return egress_settings(sandbox->server, record, settings, err);
}

int egress_review(struct hosted *sandbox, struct err *err)
{
	SCOPED_LOCK(&sandbox->turn);
	json_auto_t *record = hosted_record(sandbox);
	SCOPED_BUF wanted = {0};
	SCOPED_FD folder = -1;
	int rc = settings_of(sandbox, &wanted, err);

	if (rc == -EACCES && !(rc = drop_excess(sandbox, false, err)))
		rc = settings_of(sandbox, &wanted, err);
	if ((rc == -EINVAL || rc == -E2BIG) && !(rc = drop_excess(sandbox, true, err)))
		rc = settings_of(sandbox, &wanted, err);
	if (rc || (rc = differs(sandbox, &wanted, err)) < 0)
		return rc == -ENOENT ? 0 : rc;
	if (!rc && !flag_member(record, PENDING))
		return 0;

	enum sandbox_state state =
		sandbox_dir_probe(&sandbox->server->client.store, sandbox->id, &folder);

	rc = state == SANDBOX_IS_RUNNING  ? change_running(sandbox, err)
	     : state == SANDBOX_IS_PAUSED ? change_paused(sandbox, folder, &wanted, err)
					  : 0;
	if (!rc)
		return hosted_amend(sandbox, json_pack("{s:b}", PENDING, false), err);

	/* A guest that does not answer must not keep the server down, if its rules are right. */
	struct err ignored;

	fd_close(&folder);

	int left = differs(sandbox, &wanted, &ignored);

	return !left || left == -ENOENT ? 0 : rc;
}

int egress_review_all(struct err *err)
{
	SCOPED_HOSTED_LIST all = hosted_select(NULL, NULL);

	for (size_t i = 0; i < all.count; i++) {
		int rc = egress_review(all.sandbox[i], err);

		if (rc)
			return err_wrap(err, rc,
					"cannot hold sandbox %s to the network's rules (pause or "
					"remove it)",
					all.sandbox[i]->id);
	}
	return 0;
}
