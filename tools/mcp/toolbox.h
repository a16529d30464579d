/* The tools, and what the model is told about them. */
#pragma once

#include "tools/mcp/call.h"

#define LIST_MAX_DEPTH 8
#define MAX_TOOLS 9

struct tool {
	json_t *listing; /* as in tools/list */
	tool_fn *run;
};

struct toolbox {
	size_t count;
	struct tool tool[MAX_TOOLS];
};

void toolbox_init(struct toolbox *toolbox, const struct mcp_limits *limits);
void toolbox_free(struct toolbox *toolbox);
const struct tool *toolbox_find(const struct toolbox *toolbox, const char *name);
json_t *toolbox_list(const struct toolbox *toolbox);
json_t *toolbox_instructions(const struct sandbox_options *options);

tool_fn tool_run_command;                                     /* command_tool.c */
tool_fn tool_run_python;                                      /* python_tool.c */
tool_fn tool_read_file, tool_write_file, tool_list_files;     /* file_tools.c */
tool_fn tool_checkpoint, tool_rollback, tool_fork, tool_drop; /* state_tools.c */
