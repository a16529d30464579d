#include "vmm/client/build_step.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "guest/path.h"
#include "vmm/base/text.h"
#include "vmm/client/build_config.h"
#include "vmm/client/call.h"
#include "vmm/client/install.h"
#include "vmm/client/interpreter.h"

const char *const build_step_names[STEP_KIND_COUNT] = {
	[STEP_RUN] = "run",         [STEP_COPY] = "copy",
	[STEP_WORKDIR] = "workdir", [STEP_INTERPRETER] = "interpreter",
	[STEP_ENV] = "env",         [STEP_USER] = "user",
	[STEP_CHOWN] = "chown",     [STEP_CHMOD] = "chmod",
	[STEP_RERUN] = "rerun",     [STEP_TITLE] = "title",
};

/* 0 if it is not one. */
static mode_t parse_mode(const char *text)
{
	size_t len = strspn(text, "01234567");

	return text[len] || len > 5 || strtoul(text, NULL, 8) > 07777
		       ? 0
		       : (mode_t)strtoul(text, NULL, 8);
}

static int check_step(const struct build_step *step, struct err *err)
{
	struct copy_spec spec;

	if (step->kind == STEP_COPY)
		return copy_spec_parse(step->text, &spec, err);
	if (step->kind == STEP_CHMOD && !parse_mode(step->text))
		return err_set(err, EINVAL, "--chmod needs an octal mode such as 644, not '%.100s'",
			       step->text);
	if (!*step->text && (step->kind == STEP_WORKDIR || step->kind == STEP_CHOWN))
		return err_set(err, EINVAL, "--%s needs a value", build_step_names[step->kind]);
	return 0;
}

int build_steps_check(const struct build_plan *plan, struct err *err)
{
	const char *awaiting_copy = NULL;

	for (const struct build_step *step = plan->steps; step < plan->steps + plan->step_count;
	     step++) {
		int rc = check_step(step, err);

		if (rc)
			return rc;
		if (step->kind == STEP_CHOWN || step->kind == STEP_CHMOD)
			awaiting_copy = build_step_names[step->kind];
		else if (step->kind == STEP_COPY)
			awaiting_copy = NULL;
	}
	return awaiting_copy
		       ? err_set(err, EINVAL, "--%s is for the next --copy, so put it before that",
				 awaiting_copy)
		       : 0;
}

bool build_step_enter(struct build_scope *scope, const struct build_step *step)
{
	switch (step->kind) {
	case STEP_WORKDIR:
		build_config_set_workdir(&scope->config, step->text);
		return true;
	case STEP_ENV:
		build_config_set_variable(&scope->config, step->text);
		buf_append(&scope->variables, &step->text, sizeof(step->text));
		return false;
	case STEP_USER:
		build_config_set(&scope->config, CONFIG_USER,
				 *step->text ? step->text : scope->base_user);
		return false;
	case STEP_CHOWN:
		scope->owner = step->text;
		return false;
	case STEP_CHMOD:
		scope->mode = step->text;
		return false;
	case STEP_TITLE:
		scope->title = step->text;
		return false;
	case STEP_RERUN:
		scope->ignores_cache = true;
		return false;
	default:
		return true;
	}
}

void build_step_leave(struct build_scope *scope, const struct build_step *step)
{
	if (step->kind == STEP_COPY)
		scope->owner = scope->mode = NULL;
}

/* Not where it is on the host, which for some callers is a new folder each time. */
static int describe_copy(const struct build_scope *scope, const char *text, struct buf *description,
			 char tree[PATH_MAX], struct err *err)
{
	struct copy_spec spec;
	struct stat file;
	int rc = copy_spec_parse(text, &spec, err);

	if (rc)
		return rc;

	const char *slash = strrchr(spec.host, '/');

	put_str(description, 0, spec.guest);
	put_str(description, 0, scope->owner ? scope->owner : "");
	put_str(description, 0, scope->mode ? scope->mode : "");
	if (stat(spec.host, &file) || !S_ISDIR(file.st_mode))
		put_str(description, 0, slash ? slash + 1 : spec.host);
	return text_copy(tree, PATH_MAX, spec.host);
}

int build_step_describe(const struct build_scope *scope, const struct build_step *step,
			struct buf *description, char tree[PATH_MAX], struct err *err)
{
	struct file_path files = {0};

	put_str(description, 0, build_step_names[step->kind]);
	put_bytes(description, 0, scope->config.data, scope->config.len);
	description->failed |= scope->config.failed || scope->variables.failed;
	if (step->kind == STEP_COPY)
		return describe_copy(scope, step->text, description, tree, err);

	int rc = step->kind == STEP_INTERPRETER ? install_path(INTERPRETER_TREE, &files, err) : 0;

	put_str(description, 0, step->text);
	return rc ? rc : text_copy(tree, PATH_MAX, files.text);
}

static const char *acting_user(const struct build_scope *scope)
{
	const char *user = build_config_get(&scope->config, CONFIG_USER);

	return user ? user : "root";
}

static int run_command(const struct build_scope *scope, const char *text,
		       const struct build_plan *plan, const struct dialer *dialer, struct err *err)
{
	SCOPED_EXEC_RESULT result = {0};
	SCOPED_BUF variables = {0};

	buf_append(&variables, scope->variables.data, scope->variables.len);
	buf_append(&variables, &(const char *){NULL}, sizeof(const char *));
	if (variables.failed)
		return err_sys(err, ENOMEM, "cannot build the request");

	const struct exec_options options = {
		.argv = (const char *const[]){IMAGE_SHELL, "-c", text, NULL},
		.env = (const char *const *)variables.data,
		.cwd = build_config_get(&scope->config, CONFIG_WORKDIR),
		.user = acting_user(scope),
		.timeout_ms = plan->timeout_ms,
	};
	int rc = exec_run(dialer, &options, &result, err);

	if (rc)
		return rc;
	plan->step_ran(&result);
	if (!exec_exit_status(&result))
		return 0;
	return err_set(err, ECANCELED, "it ended with status %d%s%s", exec_exit_status(&result),
		       *result.message ? ": " : "", result.message);
}

/* The agent knows only the base image's working directory, and not one that a step has set. */
static int copy_in(const struct build_scope *scope, const char *text, const struct dialer *dialer,
		   struct err *err)
{
	const char *workdir = build_config_get(&scope->config, CONFIG_WORKDIR);
	char whole[PATH_MAX];
	struct copy_spec spec;
	int rc = copy_spec_parse(text, &spec, err);

	if (rc)
		return rc;
	if (workdir && *spec.guest != '/') {
		if (agent_path_join(whole, workdir, spec.guest))
			return err_set(err, ENAMETOOLONG, "the guest's path is too long");
		spec.guest = whole;
	}
	spec.mode = scope->mode ? parse_mode(scope->mode) : 0;
	return copy_spec_send(dialer, &spec, scope->owner ? scope->owner : acting_user(scope), err);
}

/* It belongs to the user that sandboxes run as, like one that the agent makes at a boot. */
static int make_workdir(const struct build_scope *scope, const struct dialer *dialer,
			struct err *err)
{
	SCOPED_STREAM stream = {.fd = -1};
	SCOPED_BUF fields = {0};
	struct frame reply;

	put_str(&fields, TAG_PATH, build_config_get(&scope->config, CONFIG_WORKDIR));
	put_str(&fields, TAG_USER, build_config_get(&scope->config, CONFIG_USER));
	put_u64(&fields, TAG_PRIVILEGED, 1);
	put_u64(&fields, TAG_PARENTS, 1);

	int rc = agent_call(dialer, AGENT_MKDIR, &fields, &stream, err);

	return rc ? rc : agent_stream_expect_ok(&stream, &reply, err);
}

int build_step_run(const struct build_scope *scope, const struct build_step *step,
		   const struct build_plan *plan, const struct dialer *dialer, struct err *err)
{
	switch (step->kind) {
	case STEP_RUN:
		return run_command(scope, step->text, plan, dialer, err);
	case STEP_COPY:
		return copy_in(scope, step->text, dialer, err);
	case STEP_INTERPRETER:
		return interpreter_install(dialer, err);
	default:
		return make_workdir(scope, dialer, err);
	}
}
