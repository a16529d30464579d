#include "tools/serve/recipe.h"

#include <ctype.h>
#include <strings.h>

#include "guest/protocol.h"
#include "tools/serve/recipe_scripts.h"
#include "tools/serve/shape.h"
#include "tools/serve/uploads.h"
#include "vmm/base/text.h"

#define DEFAULT_USER "user"
#define MAX_STEPS 256
#define MAX_RECIPE_BYTES (256 * KIB)
/* Linux takes 128 KiB in one argument, and quoting makes a text up to four times as long. */
#define MAX_TEXT_BYTES (30 * KIB)
#define TITLE_CHARS 160

struct translation {
	const struct recipe *recipe;
	struct word_list *options;
	json_t *variables;
	const char *user; /* NULL until the default has been chosen */
	bool has_workdir;
	size_t variable_bytes;
};

static const char *argument(json_t *step, size_t index)
{
	const char *text = json_string_value(json_array_get(json_object_get(step, "args"), index));

	return text ? text : "";
}

/* `arguments` end with NULL. */
static void add_script(struct word_list *options, const char *option, const char *script,
		       const char *const *arguments)
{
	SCOPED_BUF text = {0};

	buf_printf(&text, "set --");
	for (; *arguments; arguments++) {
		buf_printf(&text, " '");
		for (const char *rest = *arguments; *rest;) {
			int len = (int)strcspn(rest, "'");

			buf_printf(&text, "%.*s%s", len, rest, rest[len] ? "'\\''" : "");
			rest += len + !!rest[len];
		}
		buf_printf(&text, "'");
	}
	options->text.failed |= text.failed;
	if (!text.failed)
		words_add(options, "--%s=%s\n%s", option, (const char *)text.data, script);
}

static void run_as(struct translation *state, const char *user, const char *script,
		   const char *const *arguments)
{
	words_add(state->options, "--user=%s", user);
	add_script(state->options, "run", script, arguments);
	words_add(state->options, "--user=%s", state->user);
}

static void add_run(struct translation *state, json_t *step)
{
	run_as(state, *argument(step, 1) ? argument(step, 1) : state->user, SCRIPT_LOGIN,
	       (const char *const[]){argument(step, 0), NULL});
}

/* The client has expanded any pattern, so what counts is the folder in which that starts. */
static void find_root(const char *source, struct buf *root)
{
	size_t len = strcspn(source, "*?[{");

	while (source[len] && len && source[len] != '/')
		len--;
	while (len && source[len - 1] == '/')
		len--;
	buf_printf(root, "%.*s", len ? (int)len : 1, len ? source : ".");
}

static void add_copy(struct translation *state, json_t *step)
{
	const char *owner = *argument(step, 2) ? argument(step, 2) : state->user;
	SCOPED_BUF root = {0};
	SCOPED_BUF home_of = {0};

	find_root(argument(step, 0), &root);
	buf_printf(&home_of, "%.*s", state->has_workdir ? 0 : (int)strcspn(state->user, ":"),
		   state->user);
	state->options->text.failed |= root.failed || home_of.failed;
	words_add(state->options, "--user=root");
	words_add(state->options, "--copy=%s/%s:" COPY_STAGE "/archive", state->recipe->folder,
		  recipe_upload(step));
	run_as(state, "root", SCRIPT_COPY,
	       (const char *const[]){(const char *)root.data, argument(step, 1), owner,
				     argument(step, 3), (const char *)home_of.data, NULL});
}

/* Replaces $NAME and ${NAME}, as E2B does. */
static void expand(json_t *variables, const char *text, struct buf *out)
{
	while (*text && out->len <= MAX_RECIPE_BYTES) {
		bool is_braced = text[0] == '$' && text[1] == '{';
		const char *name = text + 1 + is_braced;
		size_t len = 0;

		while (*text == '$' &&
		       (name[len] == '_' || (len ? isalnum : isalpha)((unsigned char)name[len])))
			len++;
		if (!len || (is_braced && name[len] != '}')) {
			buf_append(out, text++, 1);
			continue;
		}

		json_t *value = json_object_getn(variables, name, len);

		if (value)
			buf_append(out, json_string_value(value), json_string_length(value));
		text = name + len + is_braced;
	}
}

static void add_variables(struct translation *state, json_t *step)
{
	for (size_t i = 0; *argument(step, i) && state->variable_bytes <= MAX_RECIPE_BYTES;
	     i += 2) {
		SCOPED_BUF value = {0};

		expand(state->variables, argument(step, i + 1), &value);
		state->variable_bytes += value.len;
		buf_append(&value, "", 1);
		if ((state->options->text.failed |= value.failed))
			return;
		json_object_set_new(state->variables, argument(step, i),
				    json_string((const char *)value.data));
		words_add(state->options, "--env=%s=%s", argument(step, i),
			  (const char *)value.data);
	}
}

static void add_workdir(struct translation *state, json_t *step)
{
	state->has_workdir = true;
	words_add(state->options, "--workdir=%s", argument(step, 0));
}

/* One that the image lacks is added. */
static void become(struct translation *state, const char *user)
{
	bool is_known = !strcmp(user, "root") || isdigit((unsigned char)*user) ||
			strchr(user, ':') || (state->user && !strcmp(user, state->user));

	state->user = user;
	if (is_known)
		words_add(state->options, "--user=%s", user);
	else
		run_as(state, "root", SCRIPT_ADD_USER, (const char *const[]){user, NULL});
}

static void add_user(struct translation *state, json_t *step)
{
	become(state, argument(step, 0));
}

static const struct instruction {
	const char *type, *usage;
	size_t fewest, most; /* arguments; the first `fewest` are not empty */
	void (*add)(struct translation *state, json_t *step);
} instructions[] = {
	{"RUN", "a command, and perhaps a user", 1, 2, add_run},
	{"COPY", "a source, a destination, perhaps a user and an octal mode, and a filesHash", 2, 4,
	 add_copy},
	{"ENV", "names, which have no '=', each followed by its value", 1, SIZE_MAX, add_variables},
	{"WORKDIR", "a path", 1, 1, add_workdir},
	{"USER", "a name", 1, 1, add_user},
};

static const struct instruction *instruction_of(json_t *step)
{
	for (size_t i = 0; i < ARRAY_LEN(instructions); i++)
		if (!strcasecmp(instructions[i].type, text_member(step, "type")))
			return &instructions[i];
	return NULL;
}

const char *recipe_upload(json_t *step)
{
	return instruction_of(step)->add == add_copy ? text_member(step, "filesHash") : NULL;
}

static bool has_good_arguments(const struct instruction *instruction, json_t *step)
{
	size_t count = json_array_size(json_object_get(step, "args"));
	bool is_env = instruction->add == add_variables;
	const char *mode = argument(step, 3);

	if (count < instruction->fewest || count > instruction->most || (is_env && count % 2))
		return false;
	for (size_t i = 0; i < count; i++) {
		bool is_name = is_env && i % 2 == 0;

		if (((is_name || i < instruction->fewest) && !*argument(step, i)) ||
		    (is_name && strchr(argument(step, i), '=')))
			return false;
	}
	return instruction->add != add_copy ||
	       (recipe_upload(step) && upload_hash_is_valid(recipe_upload(step)) &&
		strlen(mode) <= 4 && !mode[strspn(mode, "01234567")]);
}

static int check_length(struct exchange *exchange, const char *text)
{
	return text && strlen(text) > MAX_TEXT_BYTES
		       ? refuse(exchange, 413, "a command or a value may take %s (COPY a script)",
				format_size(MAX_TEXT_BYTES).text)
		       : 0;
}

static int check_step(struct exchange *exchange, json_t *step, size_t number)
{
	/* The client acts on the last three by itself. */
	static const struct member shape[] = {
		{"type", MEMBER_TEXT, true},         {"args", MEMBER_TEXT_LIST, false},
		{"filesHash", MEMBER_TEXT, false},   {"force", MEMBER_FLAG, false},
		{"forceUpload", MEMBER_FLAG, false}, {"resolveSymlinks", MEMBER_FLAG, false},
		{"gzip", MEMBER_FLAG, false},        {0}};

	if (!json_is_object(step))
		return refuse(exchange, 400, "step %zu is not an object", number);
	if (shape_check(exchange, step, shape))
		return -ECANCELED;

	const struct instruction *instruction = instruction_of(step);

	if (!instruction)
		return refuse(
			exchange, 400,
			"step %zu is '%.40s', but this server has RUN, COPY, ENV, WORKDIR and "
			"USER",
			number, text_member(step, "type"));
	if (!has_good_arguments(instruction, step))
		return refuse(exchange, 400, "step %zu: %s takes %s", number, instruction->type,
			      instruction->usage);
	for (size_t i = 0; i < json_array_size(json_object_get(step, "args")); i++)
		if (check_length(exchange, argument(step, i)))
			return -ECANCELED;
	return 0;
}

int recipe_check(struct exchange *exchange, json_t *request)
{
	json_t *steps = json_object_get(request, "steps");

	if (json_array_size(steps) > MAX_STEPS || exchange->body.len > MAX_RECIPE_BYTES)
		return refuse(exchange, 413, "a build may have %d steps, which may take %s",
			      MAX_STEPS, format_size(MAX_RECIPE_BYTES).text);
	for (size_t i = 0; i < json_array_size(steps); i++)
		if (check_step(exchange, json_array_get(steps, i), i + 1))
			return -ECANCELED;
	return check_length(exchange, text_member(request, "startCmd")) ||
			       check_length(exchange, text_member(request, "readyCmd"))
		       ? -ECANCELED
		       : 0;
}

static void note_variable(json_t *variables, const char *assignment)
{
	const char *equals = assignment ? strchr(assignment, '=') : NULL;

	if (equals)
		json_object_setn_new(variables, assignment, (size_t)(equals - assignment),
				     json_string(equals + 1));
}

static void add_step(struct translation *state, json_t *steps, size_t index)
{
	json_t *step = json_array_get(steps, index);
	const struct instruction *instruction = instruction_of(step);
	bool is_copy = instruction->add == add_copy;

	words_add(state->options, "--title=[%zu/%zu] %s %.*s%s%.*s", index + 1,
		  json_array_size(steps), instruction->type, TITLE_CHARS, argument(step, 0),
		  is_copy ? " " : "", TITLE_CHARS, is_copy ? argument(step, 1) : "");
	if (flag_member(step, "force"))
		words_add(state->options, "--rerun");
	instruction->add(state, step);
}

static void add_commands(struct translation *state, bool base_starts)
{
	const char *start = text_member(state->recipe->request, "startCmd");
	const char *ready = text_member(state->recipe->request, "readyCmd");

	if (start && *start)
		add_script(state->options, "start", SCRIPT_LOGIN,
			   (const char *const[]){start, NULL});
	else if (ready && *ready && !base_starts)
		words_add(state->options, "--start=:");
	if (ready && *ready)
		add_script(state->options, "ready", SCRIPT_LOGIN,
			   (const char *const[]){ready, NULL});
}

int recipe_words(const struct recipe *recipe, struct word_list *options, struct err *err)
{
	json_t *steps = json_object_get(recipe->request, "steps");
	json_auto_t *variables = json_object();
	struct fields base = fields_of(recipe->base_config);
	struct translation state = {recipe, options, variables,
				    .has_workdir = has_field(&base, CONFIG_WORKDIR)};
	struct slice rest = recipe->base_config, value;

	note_variable(variables, AGENT_DEFAULT_PATH);
	while (field_next_tagged(&rest, CONFIG_ENV, &value))
		note_variable(variables, value_str(value));
	/* A template's user carries over, and an image's does not. */
	if (text_member(recipe->request, "fromTemplate"))
		state.user = get_str_or(&base, CONFIG_USER, NULL);
	if (!state.user) {
		words_add(options, "--title=[0/%zu] USER " DEFAULT_USER, json_array_size(steps));
		become(&state, DEFAULT_USER);
	}
	for (size_t i = 0; i < json_array_size(steps); i++)
		add_step(&state, steps, i);
	add_commands(&state, has_field(&base, CONFIG_START));
	if (state.variable_bytes > MAX_RECIPE_BYTES)
		return err_set(err, E2BIG, "the variables may take %s",
			       format_size(MAX_RECIPE_BYTES).text);
	return 0;
}
