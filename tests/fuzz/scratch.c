/* Some targets make files with names that the fuzzer chose. A finding must not harm the host. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/landlock.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"

/* Every right of Landlock's second version, but reading. */
#define CHANGES                                                                                    \
	(((LANDLOCK_ACCESS_FS_REFER << 1) - 1) &                                                   \
	 ~(LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR |                            \
	   LANDLOCK_ACCESS_FS_EXECUTE))

static void allow(int ruleset, const char *path, uint64_t access)
{
	SCOPED_FD place = open(path, O_PATH | O_CLOEXEC);
	const struct landlock_path_beneath_attr rule = {access, place};

	check(!syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0));
}

static void confine_to(const char *folder)
{
	const struct landlock_ruleset_attr handled = {.handled_access_fs = CHANGES};
	SCOPED_FD ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);

	if (ruleset < 0) {
		printf("this target runs only under Landlock (Linux 5.19 or later): %m\n");
		exit(1);
	}
	allow(ruleset, folder, CHANGES);
	allow(ruleset, "/dev/null", LANDLOCK_ACCESS_FS_WRITE_FILE);
	if (fuzz_folder)
		allow(ruleset, fuzz_folder, CHANGES);
	check(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
	      !syscall(SYS_landlock_restrict_self, ruleset, 0));
}

const char *scratch_folder(void)
{
	static char path[PATH_MAX];

	if (!path[0]) {
		snprintf(path, sizeof(path), "%s/vmm-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
		check(mkdtemp(path));
		confine_to(path);
	}
	return path;
}

size_t empty_folder(int dir, const char *path)
{
	DIR *folder = fdopendir(openat(dir, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
	size_t count = 0;

	check(folder);
	for (const struct dirent *entry; (entry = readdir(folder));) {
		if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
			continue;
		count++;
		if (!unlinkat(dirfd(folder), entry->d_name, 0))
			continue;
		check(errno == EISDIR && !fchmodat(dirfd(folder), entry->d_name, 0700, 0));
		empty_folder(dirfd(folder), entry->d_name);
		check(!unlinkat(dirfd(folder), entry->d_name, AT_REMOVEDIR));
	}
	closedir(folder);
	return count;
}
