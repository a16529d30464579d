/* without FEATURE PROGRAM...: runs a program as if the host lacked a feature. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* With `flags`, only the calls whose first argument has one of them. */
static int refuse(unsigned call, unsigned flags, unsigned code)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, flags, 0, flags != 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | code),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = {sizeof(steps) / sizeof(*steps), steps};

	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	       prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

static int take_away(const char *feature)
{
	if (!strcmp(feature, "namespaces"))
		return refuse(SYS_unshare, CLONE_NEWUSER, EPERM) ||
		       refuse(SYS_clone, CLONE_NEWUSER, EPERM);
	if (!strcmp(feature, "landlock"))
		return refuse(SYS_landlock_create_ruleset, 0, ENOSYS);
	if (!strcmp(feature, "seccomp"))
		return refuse(SYS_seccomp, 0, ENOSYS);
	if (!strcmp(feature, "io_uring"))
		return refuse(SYS_io_uring_setup, 0, EPERM);
	errno = EINVAL;
	return 1;
}

int main(int argc, char **argv)
{
	if (argc > 2 && !take_away(argv[1]))
		execvp(argv[2], argv + 2);
	perror("without");
	return 2;
}
