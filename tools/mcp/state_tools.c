/* Checkpoint, rollback, fork and drop. */
#include "tools/mcp/arguments.h"
#include "tools/mcp/toolbox.h"

int tool_checkpoint(struct call *call, struct err *err)
{
	const char *name;
	int rc = argument_text(call->arguments, "name", &name, err);

	if (rc || (rc = call_open_box(call, err)) ||
	    (rc = box_save(call->box, name, call->boxes->limits->checkpoints, err)))
		return rc;
	output_note(&call->output, "saved %s as the checkpoint %s", call->box->name,
		    call->box->saved->name);
	return 0;
}

int tool_rollback(struct call *call, struct err *err)
{
	struct saved *saved;
	const char *name;
	int rc = argument_text(call->arguments, "checkpoint", &name, err);

	if (rc || (rc = call_open_box(call, err)) ||
	    (rc = box_find_saved(call->box, name, &saved, err)))
		return rc;
	call->box->python = NULL;
	if ((rc = checkpoint_revisit(&saved->checkpoint, err))) {
		box_forget(call->box, saved);
		return err_wrap(err, rc, "the checkpoint is lost");
	}
	output_note(&call->output, "rolled %s back to the checkpoint %s", call->box->name,
		    saved->name);
	return 0;
}

int tool_fork(struct call *call, struct err *err)
{
	SCOPED_BUF names = {0};
	int rc = call_open_box(call, err);

	if (rc)
		return rc;
	rc = boxes_fork(call->boxes, call->box, argument_count(call->arguments, "count", 1), &names,
			err);
	if (names.len)
		output_note(&call->output, "forked %s as %s", call->box->name, (char *)names.data);
	return rc;
}

int tool_drop(struct call *call, struct err *err)
{
	const char *name, *checkpoint;
	struct saved *saved;
	struct box *box;
	int rc = argument_text(call->arguments, "sandbox", &name, err);

	if (rc || (rc = argument_text(call->arguments, "checkpoint", &checkpoint, err)) ||
	    (rc = boxes_find(call->boxes, name ? name : "", &box, err)))
		return rc;
	if (!checkpoint && !(rc = boxes_drop(call->boxes, box, err)))
		output_note(&call->output, "dropped the sandbox %s", name);
	if (checkpoint && !(rc = box_find_saved(box, checkpoint, &saved, err))) {
		box_forget(box, saved);
		output_note(&call->output, "dropped the checkpoint %s of %s", checkpoint, name);
	}
	return rc;
}
