#include "tools/remote/fitness.h"

#include <spawn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/image/arch.h"
#include "vmm/base/fd.h"
#include "vmm/client/install.h"
#include "vmm/protocol/vetting.h"

/* Returns its wait status. With no environment, it has none of the bucket's credentials. */
static int run(char *program, int request, int reason)
{
	posix_spawn_file_actions_t actions;
	pid_t child;
	int status, rc = posix_spawn_file_actions_init(&actions);

	if (rc)
		return -rc;
	if (!(rc = posix_spawn_file_actions_adddup2(&actions, request, STDIN_FILENO)) &&
	    !(rc = posix_spawn_file_actions_adddup2(&actions, reason, STDOUT_FILENO)))
		rc = posix_spawn(&child, program, &actions, NULL,
				 (char *[]){program, VETTING_COMMAND, NULL}, (char *[]){NULL});
	posix_spawn_file_actions_destroy(&actions);
	if (rc)
		return -rc;
	return TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 ? -errno : status;
}

static int check_machine(const struct manifest *manifest, unsigned waived, struct err *err)
{
	SCOPED_FD request = memfd_create("request", MFD_CLOEXEC);
	SCOPED_FD reason = memfd_create("reason", MFD_CLOEXEC);
	SCOPED_BUF fields = {0};
	struct file_path program;
	int rc = install_path("bin/vmm", &program, err);

	if (rc)
		return rc;
	put_u64(&fields, VETTING_WAIVED, waived);
	put_u64(&fields, VETTING_CPUS, manifest->cpus);
	put_u64(&fields, VETTING_MEMORY, manifest_bytes(manifest, SPACE_MEMORY));
	put_bytes(&fields, VETTING_MACHINE, manifest->machine.data, manifest->machine.len);
	rc = request < 0 || reason < 0 ? -errno
	     : fields.failed           ? -ENOMEM
				       : fd_pwrite_all(request, fields.data, fields.len, 0);
	if (!rc)
		rc = run(program.text, request, reason);
	if (rc <= 0)
		return rc ? err_sys(err, rc, "cannot run %s", program.text) : 0;
	*err = (struct err){0};
	if (pread(reason, err->text, sizeof(err->text) - 1, 0) > 0)
		return -ENOEXEC;
	return err_set(err, EIO, "cannot check this host's CPU: %s ended early", program.text);
}

int fitness_check(const struct manifest *manifest, unsigned waived, struct err *err)
{
	const char *here = arch_of_host()->machine;

	if (manifest->arch[0] && strcmp(manifest->arch, here) != 0)
		return err_set(err, ENOTSUP, "it is for %s, and this host is %s", manifest->arch,
			       here);
	return manifest->machine.len ? check_machine(manifest, waived, err) : 0;
}
