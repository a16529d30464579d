#include "guest/policy.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>

#include "guest/account.h"
#include "guest/path.h"
#include "guest/protect.h"
#include "guest/request.h"
#include "guest/workspace.h"

/* Where the mere presence of a file hides another, the placeholder reads that one. */
static const struct preset_file {
	const char *name, *placeholder;
} preset[] = {
	{".bash_profile", ". \"$HOME/.bash_login\"\n"},
	{".bash_login", ". \"$HOME/.profile\"\n"},
	{".profile", ""},
	{".bashrc", ""},
	{".bash_aliases", ""},
	{".bash_completion", ""},
	{".bash_logout", ""},
	{".inputrc", "$include /etc/inputrc\n"},
	{".zshenv", ""},
	{".zprofile", ""},
	{".zshrc", ""},
	{".zlogin", ""},
	{".zlogout", ""},
	{".config/fish/config.fish", ""},
	{".config/fish/conf.d/", ""},
	{".config/fish/functions/", ""},
	{".gitconfig", ""},
	{".config/git/", ""},
};

static bool is_protected(const struct agent_policy *policy, const char *path)
{
	struct slice rest = buf_slice(&policy->protected_paths), value;

	while (field_next_tagged(&rest, TAG_PATH, &value))
		if (!strcmp((const char *)value.data, path))
			return true;
	return false;
}

/* `name` is absolute, or else in `dir`. */
static int add(struct agent_policy *policy, const char *dir, const char *name,
	       const char *placeholder, struct err *err)
{
	char path[PATH_MAX];

	if (agent_path_join(path, *name == '/' ? "" : dir, name))
		return err_sys(err, ENAMETOOLONG, "cannot protect %.256s", name);
	if (is_protected(policy, path))
		return 0;

	int rc = agent_protect(&(struct agent_protection){path, placeholder, false}, err);

	if (rc)
		return rc;
	put_str(&policy->protected_paths, TAG_PATH, path);
	put_str(&policy->protected_paths, TAG_PROTECT, placeholder);
	return policy->protected_paths.failed ? err_sys(err, ENOMEM, "cannot protect %s", path) : 0;
}

/* Root may have lifted a protection since, or a new workspace may hide it. */
static int renew(const struct agent_policy *policy, bool new_workspace, struct err *err)
{
	struct slice rest = buf_slice(&policy->protected_paths);
	struct field path, placeholder;
	int rc = 0;

	while (!rc && field_next(&rest, &path) && field_next(&rest, &placeholder))
		rc = agent_protect(&(struct agent_protection){value_str(path.value),
							      value_str(placeholder.value),
							      !new_workspace},
				   err);
	return rc;
}

static int add_repository(struct agent_policy *policy, const char *home, const char *name,
			  struct err *err)
{
	char top[PATH_MAX], git[PATH_MAX];
	struct stat found;

	if (agent_path_join(top, home, name) || agent_path_join(git, top, ".git") ||
	    stat(git, &found) || !S_ISDIR(found.st_mode))
		return 0;

	int rc = add(policy, git, "config", "", err);

	return rc ? rc : add(policy, git, "hooks/", "", err);
}

/* Only once: a repository that is made later must not change its ways after a mere pause. */
static int add_repositories(struct agent_policy *policy, const char *home, struct err *err)
{
	DIR *dir = opendir(home);
	int rc = 0;

	if (!dir)
		return errno == ENOENT || errno == ENOTDIR
			       ? 0
			       : err_sys(err, errno, "cannot list %s", home);
	for (struct dirent *entry; !rc && (entry = readdir(dir));)
		if (strcmp(entry->d_name, "..") != 0)
			rc = add_repository(policy, home, entry->d_name, err);
	closedir(dir);
	return rc;
}

static int add_preset(struct agent_policy *policy, const char *home, const char *cwd,
		      struct err *err)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < ARRAY_LEN(preset); i++)
		rc = add(policy, home, preset[i].name, preset[i].placeholder, err);
	if (!rc && !policy->has_preset)
		rc = add_repositories(policy, home, err);
	if (!rc && !policy->has_preset && cwd)
		rc = add_repositories(policy, cwd, err);
	policy->has_preset |= !rc;
	return rc;
}

static int add_copied_repositories(struct agent_policy *policy, struct slice request,
				   const char *base, struct err *err)
{
	char path[PATH_MAX];
	int rc = 0;

	for (struct slice value; !rc && field_next_tagged(&request, TAG_COPIED, &value);) {
		const char *name = value_str(value);

		rc = agent_path_join(path, *name == '/' ? "" : base, name)
			     ? err_sys(err, ENAMETOOLONG, "cannot protect %.256s", name)
			     : add_repositories(policy, path, err);
	}
	return rc;
}

/* The preset goes first, so that its files get their placeholders even if they are named too. */
static int add_requested(struct agent_policy *policy, struct fields *request, const char *home,
			 const char *cwd, struct err *err)
{
	struct slice rest = request->all, value;
	int rc = 0;

	while (!rc && field_next_tagged(&rest, TAG_PROTECT, &value))
		if (!strcmp(value_str(value), AGENT_PROTECT_PRESET) &&
		    !(rc = add_preset(policy, home, cwd, err)))
			rc = add_copied_repositories(policy, request->all, cwd ? cwd : home, err);
	for (rest = request->all; !rc && field_next_tagged(&rest, TAG_PROTECT, &value);)
		if (strcmp(value_str(value), AGENT_PROTECT_PRESET) != 0)
			rc = add(policy, cwd ? cwd : home, value_str(value), "", err);
	return rc;
}

int agent_policy_apply(struct agent_policy *policy, struct fields *request,
		       const struct agent_defaults *defaults, struct err *err)
{
	struct agent_account account;
	int rc = agent_account_find("/etc", defaults->user, &account, err);
	const char *home = (const char *)account.home.data;

	if (!rc && agent_flag(request, TAG_READ_ONLY))
		rc = agent_workspace_enforce(home, err);
	if (rc >= 0)
		rc = renew(policy, rc > 0, err);
	if (!rc)
		rc = add_requested(policy, request, home, defaults->cwd, err);
	agent_account_free(&account);
	return rc;
}
