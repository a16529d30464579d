/* Mapping a working set for the guest, and finding out what it is. */
#include "vmm/monitor/state.h"

static bool prefault(struct monitor *monitor, struct slice list)
{
	for (struct page_run run; page_list_next(&list, &run);)
		if (!vm_prefault(&monitor->vm, run))
			return false;
	return true;
}

void monitor_prefault(struct monitor *monitor, const struct working_set *expected)
{
	if (prefault(monitor, working_set_written(expected)))
		prefault(monitor, buf_slice(&expected->read));
}

int monitor_report_touched(struct monitor *monitor, struct request *request, struct err *err)
{
	SCOPED_BUF list = {0};
	SCOPED_BUF reply = {0};
	int rc = vm_collect_dirty(&monitor->vm, err);

	if (rc)
		return rc;
	memory_list_touched(&monitor->live.memory, get_u64(&request->in, MONITOR_ONLY_CHANGED),
			    &list);
	put_bytes(&reply, MONITOR_PAGES, list.data, list.failed ? 0 : list.len);
	monitor_send(FRAME_OK, &reply);
	return 0;
}
