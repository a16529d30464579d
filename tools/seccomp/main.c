/* Prints the seccomp filters as C source. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tools/seccomp/lists.h"

/* A tree of comparisons, in place of a list. */
#define OPTIMISE_AS_TREE 2

/*
 * The kernel dry-runs a new filter for every system call there is, to cache its verdicts, and that
 * costs more than a sandbox ever saves by it. A dry run gives up at the first load of an argument,
 * so each filter starts with one. Jumps are relative, and are not disturbed.
 */
static const struct sock_filter end_dry_run =
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args));

static int add_rule(scmp_filter_ctx filter, uint32_t action, const struct allowed_call *call)
{
	struct scmp_arg_cmp condition = {call->argument, SCMP_CMP_MASKED_EQ, call->mask,
					 call->value};
	int number = seccomp_syscall_resolve_name(call->name);

	if (number == __NR_SCMP_ERROR) {
		fprintf(stderr, "make-filters: libseccomp knows no system call %s\n", call->name);
		return -ENOSYS;
	}
	/* A negative number is a call that only other architectures have. */
	return number < 0 ? 0
			  : seccomp_rule_add_array(filter, action, number, call->mask != 0,
						   &condition);
}

static int compile(const struct filter_spec *spec, int fd)
{
	uint32_t action =
		spec->otherwise == SCMP_ACT_ALLOW ? SCMP_ACT_KILL_PROCESS : SCMP_ACT_ALLOW;
	scmp_filter_ctx filter = seccomp_init(spec->otherwise);
	int rc = filter ? seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, OPTIMISE_AS_TREE)
			: -ENOMEM;

	if (!rc)
		rc = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
	/* Its flags are out of a filter's sight. This makes the C library fall back to clone. */
	if (!rc)
		rc = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
	for (size_t i = 0; i < ARRAY_LEN(spec->lists); i++)
		for (const struct allowed_call *call = spec->lists[i]; !rc && call && call->name;
		     call++)
			rc = add_rule(filter, action, call);
	for (const unsigned long *request = spec->ioctls; !rc && request && *request; request++)
		rc = add_rule(filter, action,
			      &(struct allowed_call){"ioctl", 1, UINT32_MAX, *request});
	if (!rc && write(fd, &end_dry_run, sizeof(end_dry_run)) != sizeof(end_dry_run))
		rc = -EIO;
	if (!rc)
		rc = seccomp_export_bpf(filter, fd);
	seccomp_release(filter);
	return rc;
}

int main(void)
{
	/* The machine that builds need not support what the ones that run do. */
	seccomp_api_set(3);
	puts("/* Made by tools/seccomp. */\n#include \"vmm/jail/filters.h\"\n\n"
	     "const struct sock_fprog jail_filters[FILTER_COUNT] = {");
	for (size_t i = 0; i < FILTER_COUNT; i++) {
		int fd = memfd_create("filter", MFD_CLOEXEC);
		int rc = fd < 0 ? -errno : compile(&filter_specs[i], fd);
		struct sock_filter step;

		if (rc) {
			fprintf(stderr, "make-filters: cannot compile filter %zu: %s\n", i,
				strerror(-rc));
			return 1;
		}
		printf("\t{%zu, (struct sock_filter *)(const struct sock_filter[]){\n",
		       (size_t)lseek(fd, 0, SEEK_CUR) / sizeof(step));
		for (off_t at = 0; pread(fd, &step, sizeof(step), at) == sizeof(step);
		     at += sizeof(step))
			printf("\t\t{%#x, %u, %u, %#x},\n", step.code, step.jt, step.jf, step.k);
		puts("\t}},");
		close(fd);
	}
	puts("};");
	return fflush(stdout) != 0;
}
