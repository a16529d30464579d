#include "vmm/client/install.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static int find_root(struct file_path *root, struct err *err)
{
	ssize_t len = readlink("/proc/self/exe", root->text, sizeof(root->text) - 1);

	if (len < 0)
		return err_sys(err, errno, "cannot find this program through /proc/self/exe");
	root->text[len] = '\0';
	for (int level = 0; level < 2; level++) {
		char *slash = strrchr(root->text, '/');

		if (slash)
			*slash = '\0';
	}
	return 0;
}

/* Leaves `path` empty, which names nothing, if the result would be too long. */
static bool join_exists(struct file_path *path, const char *first, const char *second)
{
	if (snprintf(path->text, sizeof(path->text), "%s%s", first, second) >=
	    (int)sizeof(path->text))
		path->text[0] = '\0';
	return !access(path->text, F_OK);
}

int install_path(const char *relative, struct file_path *path, struct err *err)
{
	struct file_path root, folder;
	int rc = find_root(&root, err);

	if (rc)
		return rc;
	join_exists(&folder, root.text, "/");
	if (!join_exists(path, folder.text, relative))
		return err_set(err, ENOENT, "%s is missing (run make in vmm's source)", path->text);
	return 0;
}

int check_executable(const char *path)
{
	struct stat status;

	if (stat(path, &status) || access(path, X_OK))
		return -errno;
	return S_ISREG(status.st_mode) ? 0 : S_ISDIR(status.st_mode) ? -EISDIR : -EACCES;
}

int install_find_guest_files(const char *kernel, struct guest_files *files, struct err *err)
{
	struct file_path root;
	int rc = find_root(&root, err);

	if (rc)
		return rc;
	if (kernel && !realpath(kernel, files->kernel.text))
		return err_sys(err, errno, "cannot open the kernel %s", kernel);
	if (!kernel && !join_exists(&files->kernel, root.text, "/lib/vmm/kernel-lean") &&
	    !join_exists(&files->kernel, root.text, "/lib/vmm/kernel-stock"))
		return err_set(
			err, ENOENT,
			"there is no guest kernel in %s/lib/vmm (run make kernel-stock or make "
			"kernel, or pass --kernel)",
			root.text);
	if (!join_exists(&files->modules, files->kernel.text, ".modules"))
		files->modules.text[0] = '\0';
	if (!join_exists(&files->agent, root.text, "/lib/vmm/agent.cpio"))
		return err_set(err, ENOENT,
			       "the guest agent %s is missing (run make in vmm's source)",
			       files->agent.text);
	return 0;
}
