/*
 * Recording working sets. KVM logs a page when it maps it writable, which for a guest that has
 * booted is at any first touch. So a template's guest goes through its wake-up and a command twice
 * more: once with nothing mapped, which shows all that it touches, and once more, which shows the
 * writes.
 */
#include "snapshot/revision.h"
#include "vmm/keeper/state.h"

/* A command that changed more than this did work that the next clone is unlikely to repeat. */
#define MOST_PAGES_LEARNED 1024

/* Leaves `list` empty if there were too many. */
static int ask_for_touched(struct keeper *keeper, bool only_changed, struct buf *list,
			   struct err *err)
{
	SCOPED_BUF request = {0};
	SCOPED_BUF storage = {0};
	struct fields reply;

	put_u64(&request, MONITOR_ONLY_CHANGED, only_changed);

	int rc = keeper_send(keeper, MONITOR_TOUCHED, &request, NULL, err);

	if (rc || (rc = keeper_await(keeper, &storage, &reply, err)))
		return rc;

	struct slice pages = get_bytes(&reply, MONITOR_PAGES);

	if (page_list_is_sound(pages, keeper->record->memory / PAGE_BYTES))
		buf_append(list, pages.data, pages.len);
	return 0;
}

static int store_rehearsed(struct keeper *keeper, struct err *err)
{
	struct working_set set = {0};
	int rc = ask_for_touched(keeper, false, &set.written, err);

	page_list_subtract(&set.read, buf_slice(&keeper->rehearsal.touched),
			   buf_slice(&set.written));
	if (!rc)
		rc = snapshot_note_working_set(keeper->store, keeper->chain.head.id, &set, err);
	working_set_free(&set);
	buf_free(&keeper->rehearsal.touched);
	return rc;
}

int serve_rehearse(struct keeper *keeper, struct link *link, struct fields *in, struct err *err)
{
	struct rehearsal *rehearsal = &keeper->rehearsal;
	unsigned done = rehearsal->runs++;
	int rc = 0;

	(void)in;
	if (!keeper->launch->boot || !keeper->chain.head.boot_files.len || done > REHEARSALS)
		return err_set(err, EINVAL, "only a template that has just been made is rehearsed");
	if (done == REHEARSALS) {
		if (!(rc = store_rehearsed(keeper, err)))
			link_reply(link, &(struct buf){0}, LINK_CLOSING);
		return rc;
	}
	if (done)
		rc = ask_for_touched(keeper, false, &rehearsal->touched, err);
	if (!rc)
		rc = keeper_rollback(keeper, keeper->launch->template.text, err);
	if (!rc)
		link->state = LINK_DEFERRED; /* until the guest has woken */
	return rc;
}

void keeper_learn_working_set(struct keeper *keeper)
{
	const struct manifest *head = &keeper->chain.head;
	struct working_set set = {0};
	uint64_t pages = 0;
	struct err ignored; /* it is only a hint */
	bool is_first = !keeper->rehearsal.commands++;

	if (!is_first || keeper->launch->is_internal || !head->name[0] ||
	    head->working_set.learned.len || keeper->chain.has_moved ||
	    keeper->stage != STAGE_READY || ask_for_touched(keeper, true, &set.learned, &ignored))
		return;

	struct slice rest = buf_slice(&set.learned);

	for (struct page_run run; page_list_next(&rest, &run);)
		pages += run.count;
	if (pages && pages <= MOST_PAGES_LEARNED)
		chores_note_learned(keeper, &set.learned);
	working_set_free(&set);
}
