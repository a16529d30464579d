#include "guest/defaults.h"

#include <unistd.h>

#include "guest/path.h"

/* A failure is left for the commands to report, since one with its own directory can still run. */
static void make_directory(const struct agent_defaults *defaults, const char *etc)
{
	struct agent_owner owner = AGENT_OWNER_UNCHANGED;
	struct agent_account account;
	struct err ignored;

	if (!agent_account_find(etc, defaults->user, &account, &ignored))
		owner = (struct agent_owner){account.uid, account.gid};
	agent_account_free(&account);
	if (!agent_make_parents(defaults->cwd, AGENT_OWNER_UNCHANGED))
		agent_make_directory(defaults->cwd, 0755, owner);
}

int agent_defaults_set(struct agent_defaults *defaults, const char *etc, struct slice record,
		       struct err *err)
{
	buf_free(&defaults->record);
	buf_append(&defaults->record, record.data, record.len);

	struct fields in = fields_of(buf_slice(&defaults->record));

	defaults->user = get_str_or(&in, TAG_USER, NULL);
	defaults->cwd = get_str_or(&in, TAG_CWD, NULL);
	if (defaults->record.failed)
		return err_sys(err, ENOMEM, "cannot keep the image's configuration");
	if (defaults->cwd)
		make_directory(defaults, etc);
	return 0;
}

int agent_defaults_enter(const struct agent_defaults *defaults, const struct agent_account *account,
			 struct err *err)
{
	if (!defaults->cwd)
		agent_account_go_home(account);
	else if (chdir(defaults->cwd))
		return err_sys(err, errno, "%s cannot enter the image's working directory %s",
			       account->name.data, defaults->cwd);
	return 0;
}
