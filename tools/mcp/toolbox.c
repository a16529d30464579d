/* Built at run time: a table of pointers would be relocated at each start of any command. */
#include "tools/mcp/toolbox.h"

#include <inttypes.h>

#include "tools/mcp/run.h"
#include "vmm/base/text.h"

enum effect {
	READS,
	ADDS,
	DESTROYS,
	RUNS_CODE, /* which may also use the network */
};

static json_t *add_tool(struct toolbox *toolbox, tool_fn *run, const char *name, const char *title,
			enum effect effect, const char *description)
{
	json_t *listing =
		json_pack("{s:s, s:s, s:s, s:{s:s, s:{}, s:b}, s:{s:s, s:b, s:b, s:b}}", "name",
			  name, "title", title, "description", description, "inputSchema", "type",
			  "object", "properties", "additionalProperties", false, "annotations",
			  "title", title, "readOnlyHint", effect == READS, "destructiveHint",
			  effect >= DESTROYS, "openWorldHint", effect == RUNS_CODE);

	toolbox->tool[toolbox->count++] = (struct tool){listing, run};
	return json_object_get(listing, "inputSchema");
}

static json_t *optional(json_t *schema, const char *name, const char *type, const char *description)
{
	json_t *properties = json_object_get(schema, "properties");

	json_object_set_new(properties, name,
			    json_pack("{s:s, s:s}", "type", type, "description", description));
	return json_object_get(properties, name);
}

static void required(json_t *schema, const char *name, const char *description)
{
	optional(schema, name, "string", description);
	if (!json_object_get(schema, "required"))
		json_object_set_new(schema, "required", json_array());
	json_array_append_new(json_object_get(schema, "required"), json_string(name));
}

/* `most` is 0 for no bound. */
static void number(json_t *schema, const char *name, uint64_t least, uint64_t most,
		   const char *description)
{
	json_t *property = optional(schema, name, "integer", description);

	json_object_set_new(property, "minimum", json_count(least));
	if (most)
		json_object_set_new(property, "maximum", json_count(most));
}

static void add_sandbox(json_t *schema)
{
	optional(schema, "sandbox", "string", "A name that fork gave. Default: " MAIN_BOX);
}

static void add_timeout(json_t *schema, const struct mcp_limits *limits)
{
	struct err help;

	err_format(&help, 0, "In seconds. Default: %s. Anything above %s counts as that",
		   format_duration(min_u64(RUN_DEFAULT_TIMEOUT_MS, limits->timeout_ms)).text,
		   format_duration(limits->timeout_ms).text);
	number(schema, "timeout", 1, 0, help.text);
}

static void add_code_tools(struct toolbox *toolbox, const struct mcp_limits *limits)
{
	json_t *schema =
		add_tool(toolbox, tool_run_command, "run_command", "Run a command", RUNS_CODE,
			 "Run a shell command in the Linux sandbox, and get its output and exit "
			 "status. Each "
			 "call is a new bash, or sh if there is no bash: files last, but cd and "
			 "variables do "
			 "not. A job started with & runs on, and its output is lost unless it goes "
			 "to a file. "
			 "The middle of long output is cut: send it to a file to read it all.");

	required(schema, "command", "Shell code");
	optional(schema, "cwd", "string", "The working directory");
	json_object_set_new(optional(schema, "env", "object", "Variables to set"),
			    "additionalProperties", json_pack("{s:s}", "type", "string"));
	optional(schema, "stdin", "string", "Its input. Default: none");
	add_timeout(schema, limits);
	add_sandbox(schema);

	schema = add_tool(
		toolbox, tool_run_python, "run_python", "Run Python", RUNS_CODE,
		"Run Python in the sandbox, as in a notebook: variables and imports last between "
		"calls, and the last expression's value is shown. Matplotlib figures come back as "
		"images. There are no % or ! commands, and no input(). A timeout interrupts the "
		"code, "
		"and keeps the variables if it then stops. The middle of long output is cut.");
	required(schema, "code", "Python source");
	add_timeout(schema, limits);
	add_sandbox(schema);
}

static void add_file_tools(struct toolbox *toolbox, const struct mcp_limits *limits)
{
	const char *path = "In the sandbox. A relative one starts where commands do";
	json_t *schema = add_tool(toolbox, tool_read_file, "read_file", "Read a file", READS,
				  "Read a file in the sandbox: text, or a PNG, JPEG, GIF or WebP "
				  "image. A long text comes in parts, each with the next offset.");
	struct err help;

	required(schema, "path", path);
	number(schema, "offset", 0, 0, "The first byte to read. Default: 0");
	err_format(&help, 0, "How many bytes to read. The default and the most: %" PRIu64,
		   limits->output_bytes);
	number(schema, "length", 1, 0, help.text);
	add_sandbox(schema);

	schema = add_tool(toolbox, tool_write_file, "write_file", "Write a file", DESTROYS,
			  "Create or replace a file in the sandbox. Missing directories are made.");
	required(schema, "path", path);
	required(schema, "content", "All of it");
	optional(schema, "base64", "boolean", "The content is base64, for a binary file");
	add_sandbox(schema);

	schema = add_tool(toolbox, tool_list_files, "list_files", "List files", READS,
			  "List a directory in the sandbox, with each file's size in bytes.");
	optional(schema, "path", "string", "Default: where commands start");
	number(schema, "depth", 1, LIST_MAX_DEPTH, "How many levels to list. Default: 1");
	add_sandbox(schema);
}

static void add_state_tools(struct toolbox *toolbox, const struct mcp_limits *limits)
{
	json_t *schema;

	if (limits->checkpoints) {
		schema = add_tool(
			toolbox, tool_checkpoint, "checkpoint", "Take a checkpoint", ADDS,
			"Save the sandbox's files, processes and Python variables, so that "
			"rollback can return to them. It is quick: take one before a risky "
			"step.");
		optional(schema, "name", "string",
			 "It replaces a checkpoint of the same name. Default: a new name");
		add_sandbox(schema);

		schema = add_tool(
			toolbox, tool_rollback, "rollback", "Roll back", DESTROYS,
			"Return the sandbox's files, processes and Python variables to one "
			"of its checkpoints. All checkpoints stay, later ones too. What was "
			"sent over the network is not undone.");
		optional(schema, "checkpoint", "string", "Its name. Default: the latest");
		add_sandbox(schema);
	}
	if (limits->forks) {
		schema = add_tool(
			toolbox, tool_fork, "fork", "Fork the sandbox", ADDS,
			"Make independent copies of the sandbox, with its files, processes "
			"and Python variables, but not its checkpoints. Give a copy's name "
			"as the sandbox of any tool.");
		number(schema, "count", 1, limits->forks, "How many. Default: 1");
		add_sandbox(schema);
	}
	schema = add_tool(
		toolbox, tool_drop, "drop", "Drop a sandbox or checkpoint", DESTROYS,
		"Remove a sandbox for good, or only one of its checkpoints. After " MAIN_BOX
		" is dropped, its next use starts a fresh one.");
	required(schema, "sandbox", MAIN_BOX ", or a name that fork gave");
	optional(schema, "checkpoint", "string", "Remove this checkpoint, and keep the sandbox");
}

void toolbox_init(struct toolbox *toolbox, const struct mcp_limits *limits)
{
	toolbox->count = 0;
	add_code_tools(toolbox, limits);
	add_file_tools(toolbox, limits);
	add_state_tools(toolbox, limits);
}

void toolbox_free(struct toolbox *toolbox)
{
	while (toolbox->count)
		json_decref(toolbox->tool[--toolbox->count].listing);
}

const struct tool *toolbox_find(const struct toolbox *toolbox, const char *name)
{
	for (const struct tool *tool = toolbox->tool; tool < toolbox->tool + toolbox->count;
	     tool++) {
		const char *own = json_string_value(json_object_get(tool->listing, "name"));

		if (own && !strcmp(own, name))
			return tool;
	}
	return NULL;
}

json_t *toolbox_list(const struct toolbox *toolbox)
{
	json_t *list = json_array();

	for (size_t i = 0; i < toolbox->count; i++)
		json_array_append(list, toolbox->tool[i].listing);
	return list;
}

json_t *toolbox_instructions(const struct sandbox_options *options)
{
	return json_sprintf(
		"These tools work in a Linux virtual machine, apart from the user's computer and "
		"its "
		"files. All that is in it is lost when this server ends. It has %s.%s Only the "
		"user "
		"can change that, or its limits. Calls run one at a time, in order.",
		options->network.len ? "only the network access that the user has allowed"
				     : "no network, so nothing can be downloaded",
		options->policy.read_only ? " Only /tmp and the home can be written." : "");
}
