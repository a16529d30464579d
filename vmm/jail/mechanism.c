#include <sched.h>
#include <signal.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/jail/jail.h"

const char *mechanism_name(enum mechanism mechanism)
{
	return mechanism == JAIL_NAMESPACES ? "namespaces"
	       : mechanism == JAIL_LANDLOCK ? "landlock"
					    : "seccomp";
}

int mechanisms_parse(const char *list, unsigned *set, struct err *err)
{
	static const char separators[] = ", \t";
	const char *at = list + strspn(list, separators);

	do {
		size_t len = strcspn(at, separators);
		unsigned bit = 1;

		while (bit & JAIL_ALL && (strlen(mechanism_name(bit)) != len ||
					  strncasecmp(mechanism_name(bit), at, len) != 0))
			bit <<= 1;
		if (!(bit & JAIL_ALL))
			return err_set(err, EINVAL,
				       "--waive takes namespaces, landlock or seccomp, not '%.*s'",
				       (int)len, at);
		*set |= bit;
		at += len + strspn(at + len, separators);
	} while (*at);
	return 0;
}

static int try_alone(enum mechanism mechanism, struct err *detail)
{
	int rc = jail_enter(JAIL_ALL & ~mechanism, (uint32_t)getpid(), detail);

	return rc || mechanism != JAIL_SECCOMP ? rc : jail_install_filter(FILTER_VCPU, detail);
}

int jail_probe(enum mechanism mechanism, struct err *detail)
{
	struct err *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
				  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int status = 0;

	if (shared == MAP_FAILED)
		return err_sys(detail, errno, "cannot try it");
	err_format(shared, 0, "the trial process crashed");

	long child =
		syscall(SYS_clone, jail_clone_flags(JAIL_ALL & ~mechanism) | SIGCHLD, 0, 0, 0, 0);
	int rc = child < 0 ? jail_explain_namespaces(errno, detail) : 0;

	if (!child)
		_exit(try_alone(mechanism, shared) != 0);
	if (!rc && (waitpid((pid_t)child, &status, 0) < 0 || status))
		rc = err_set(detail, ENOTSUP, "%s", shared->text);
	else if (!rc)
		err_format(detail, 0, "in force for every sandbox that does not waive it");
	munmap(shared, sizeof(*shared));
	return rc;
}
