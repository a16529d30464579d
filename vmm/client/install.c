#include "vmm/client/install.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/text.h"

#define REPAIR "run make in vmm's source, or install vmm again"

/* `root` has room for PATH_MAX. */
static int find_root(char *root, struct err *err)
{
	ssize_t len = readlink("/proc/self/exe", root, PATH_MAX - 1);

	if (len < 0)
		return err_sys(err, errno, "cannot find this program through /proc/self/exe");
	root[len] = '\0';
	for (int level = 0; level < 2; level++) {
		char *slash = strrchr(root, '/');

		if (slash)
			*slash = '\0';
	}
	return 0;
}

/* Leaves `path` empty, which names nothing, if the result would be longer than PATH_MAX. */
static bool join_exists(char *path, const char *first, const char *second)
{
	size_t len = strlen(first);

	if (text_copy(path, PATH_MAX, first) || text_copy(path + len, PATH_MAX - len, second))
		path[0] = '\0';
	return !access(path, F_OK);
}

int install_path(const char *relative, struct file_path *path, struct err *err)
{
	struct file_path root, folder;
	int rc = find_root(root.text, err);

	if (rc)
		return rc;
	join_exists(folder.text, root.text, "/");
	if (!join_exists(path->text, folder.text, relative))
		return err_set(err, ENOENT, "%s is missing (" REPAIR ")", path->text);
	return 0;
}

int check_executable(const char *path)
{
	struct stat status;

	if (stat(path, &status) || access(path, X_OK))
		return -errno;
	return S_ISREG(status.st_mode) ? 0 : S_ISDIR(status.st_mode) ? -EISDIR : -EACCES;
}

static char *after(char *text)
{
	return text + strlen(text) + 1;
}

int install_find_guest_files(const char *given, struct guest_files *files, struct err *err)
{
	static char texts[4 * PATH_MAX];
	char *root = texts;
	int rc = find_root(root, err);

	if (rc)
		return rc;

	char *kernel = after(root);

	if (given && !realpath(given, kernel))
		return err_sys(err, errno, "cannot open the kernel %s", given);
	if (!given && !join_exists(kernel, root, "/lib/vmm/kernel-lean") &&
	    !join_exists(kernel, root, "/lib/vmm/kernel-stock"))
		return err_set(
			err, ENOENT,
			"there is no guest kernel in %s/lib/vmm (run make kernel-stock or make "
			"kernel, or pass --kernel)",
			root);

	char *modules = after(kernel);

	if (!join_exists(modules, kernel, ".modules"))
		modules[0] = '\0';

	char *agent = after(modules);

	if (!join_exists(agent, root, "/lib/vmm/agent.cpio"))
		return err_set(err, ENOENT, "the guest agent %s is missing (" REPAIR ")", agent);
	*files = (struct guest_files){{kernel}, {modules}, {agent}};
	return 0;
}
