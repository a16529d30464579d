/*
 * A sandbox that starts with files. Until its client has copied them in, it takes no other work,
 * and it ends if that client does. Protections must cover those files, so one that has any is only
 * half woken meanwhile, with its processes frozen.
 */
#include "guest/protocol.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/state.h"

bool loading_holds_back(const struct keeper *keeper, uint16_t request)
{
	return keeper->launch->loads_files && request != AGENT_PUT_TREE &&
	       request != CONTROL_LOADED && request != CONTROL_STATUS && request != CONTROL_STATS &&
	       request != CONTROL_REMOVE;
}

bool loading_freezes(const struct keeper *keeper)
{
	return keeper->launch->loads_files && keeper->record->policy.protected_len;
}

void loading_put_for_agent(struct keeper *keeper, enum wake_kind kind, struct buf *wake)
{
	if (kind == WAKE_FROZEN) {
		keeper->is_frozen = true;
		put_u64(wake, TAG_FROZEN, 1);
		if (keeper->record->policy.read_only)
			put_u64(wake, TAG_READ_ONLY, 1);
	} else if (kind == WAKE_WHOLE && keeper->is_frozen) {
		keeper->is_frozen = false;
		put_u64(wake, TAG_FROZEN, 0);
		buf_append(wake, keeper->copied.data, keeper->copied.len);
		wake->failed |= keeper->copied.failed;
		buf_free(&keeper->copied);
	}
}

int serve_loaded(struct keeper *keeper, struct link *link, struct fields *in, struct err *err)
{
	if (!keeper->launch->loads_files)
		return err_set(err, EPROTO, "this sandbox waits for no files");
	keeper->launch->loads_files = false;
	if (get_u64_or(in, CONTROL_OUTLIVES_CLIENT, false))
		fd_close(&keeper->owner);
	if (keeper->is_frozen) {
		for (struct slice rest = in->all, path;
		     field_next_tagged(&rest, CONTROL_COPIED, &path);)
			put_bytes(&keeper->copied, TAG_COPIED, path.data, path.len);
		link->state = LINK_DEFERRED; /* until the agent has answered */
		keeper_begin_wake(keeper, WAKE_WHOLE);
	} else {
		link_reply(link, &(struct buf){0}, LINK_CLOSING);
	}
	return 0;
}
