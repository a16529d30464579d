/* Asking a monitor whether this host can restore a machine, before any of its pages are here. */
#include <unistd.h>

#include "vmm/base/deadline.h"
#include "vmm/base/fd.h"
#include "vmm/keeper/keeper.h"
#include "vmm/keeper/spawn.h"
#include "vmm/protocol/vetting.h"

#define ANSWER_MS 60000
#define ANSWER_MAX_BYTES (4 * KIB)

static int ask(struct monitor_process *monitor, struct fields *in, struct err *err)
{
	struct slice machine = get_bytes(in, VETTING_MACHINE);
	struct start_message start = {0};
	SCOPED_BUF storage = {0};
	struct frame answer;

	put_bytes(&start.fields, MONITOR_MACHINE, machine.data, machine.len);

	int rc = start_send(&start, monitor, get_u64(in, VETTING_CPUS), get_u64(in, VETTING_MEMORY),
			    err);

	if (rc)
		return rc;
	rc = frame_receive(monitor->channel, &storage, ANSWER_MAX_BYTES, &answer,
			   deadline_after_ms(ANSWER_MS));
	if (rc)
		return monitor_explain_loss(monitor, rc, err);
	rc = answer.type == FRAME_OK ? 0 : frame_error(&answer, err);
	if (rc == -ENOEXEC && !strstr(err->text, "--cpu-baseline"))
		err_format(err, 0,
			   "%s (hosts that differ can share what was started with --cpu-baseline)",
			   err->text);
	return rc;
}

static int vet(struct err *err)
{
	SCOPED_BUF request = {0};
	struct monitor_process monitor;
	int rc = fd_read_to_end(STDIN_FILENO, &request, MANIFEST_MAX_BYTES);
	struct fields in = fields_of(buf_slice(&request));
	unsigned waived = (unsigned)get_u64(&in, VETTING_WAIVED);

	if (rc || in.bad)
		return err_set(err, EINVAL, VETTING_COMMAND " is for vmm pull");
	if (!(rc = monitor_spawn(&monitor, "vetting", waived, "", err)))
		rc = ask(&monitor, &in, err);
	monitor_kill(&monitor); /* not awaited, since closing a VM is slow */
	return rc;
}

int keeper_vet_machine(void)
{
	struct err err;

	if (!vet(&err))
		return 0;
	ignore_failure(
		fd_write_all(STDOUT_FILENO, err.text, strlen(err.text))); /* it still fails */
	return EXIT_VMM_FAILED;
}
