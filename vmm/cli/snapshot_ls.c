#include <stdlib.h>

#include "vmm/cli/catalog.h"

#define NONE SIZE_MAX

struct node {
	size_t parent, first_child, next_sibling;
};

struct by_id {
	uint64_t id;
	size_t index;
};

static int compare_ids(const void *a, const void *b)
{
	uint64_t left = ((const struct by_id *)a)->id, right = ((const struct by_id *)b)->id;

	return (left > right) - (left < right);
}

/* The nearest ancestor that still has its name. Only an older one counts, so there is no cycle. */
static size_t find_parent(const struct catalog *catalog, const struct by_id *sorted, size_t index)
{
	const struct buf *ancestors = &catalog->entry[index].ancestors;

	for (size_t end = ancestors->len; end; end -= sizeof(uint64_t)) {
		struct by_id key = {load_le64(ancestors->data + end - sizeof(uint64_t)), 0};
		const struct by_id *found =
			bsearch(&key, sorted, catalog->count, sizeof(key), compare_ids);

		if (found && found->index < index)
			return found->index;
	}
	return NONE;
}

/* Returns a node for each snapshot, and one more above the roots; NULL if out of memory. */
static struct node *build_tree(const struct catalog *catalog)
{
	struct node *nodes = calloc(catalog->count + 1, sizeof(*nodes));
	struct by_id *sorted = calloc(catalog->count + 1, sizeof(*sorted));

	if (!nodes || !sorted) {
		free(nodes);
		free(sorted);
		return NULL;
	}
	for (size_t i = 0; i <= catalog->count; i++) {
		nodes[i] = (struct node){NONE, NONE, NONE};
		sorted[i] = (struct by_id){i < catalog->count ? catalog->entry[i].id : 0, i};
	}
	qsort(sorted, catalog->count, sizeof(*sorted), compare_ids);
	for (size_t i = catalog->count; i--;) {
		nodes[i].parent = find_parent(catalog, sorted, i);

		struct node *above =
			&nodes[nodes[i].parent == NONE ? catalog->count : nodes[i].parent];

		nodes[i].next_sibling = above->first_child;
		above->first_child = i;
	}
	free(sorted);
	return nodes;
}

/* Chains can be thousands long, so the drawing shows only the levels nearest to a snapshot. */
static void draw_branches(struct buf *out, const struct node *nodes, size_t index)
{
	size_t path[12], depth = 0;

	for (; nodes[index].parent != NONE && depth < ARRAY_LEN(path); index = nodes[index].parent)
		path[depth++] = index;
	buf_printf(out, "%s", nodes[index].parent == NONE ? "" : "…");
	while (depth--) {
		bool more = nodes[path[depth]].next_sibling != NONE;

		buf_printf(out, "%s", depth ? (more ? "│ " : "  ") : (more ? "├ " : "└ "));
	}
}

static void add_row(const struct catalog *catalog, const struct node *nodes, size_t index,
		    json_t *array, struct buf *table)
{
	const struct catalog_entry *entry = &catalog->entry[index];
	const char *parent =
		nodes[index].parent == NONE ? "" : catalog->entry[nodes[index].parent].name;
	SCOPED_BUF label = {0};

	draw_branches(&label, nodes, index);
	buf_printf(&label, "%s", entry->name);
	TABLE_ROW(table, label.failed ? entry->name : (const char *)label.data, entry->image,
		  format_size(entry->own_bytes).text, format_size(entry->total_bytes).text,
		  entry->status, entry->created_ns ? format_age(entry->created_ns).text : "");
	json_array_append_new(array, json_pack("{s:o, s:o, s:o, s:I, s:I, s:I, s:I, s:I, s:s, s:o}",
					       "name", json_text_or_null(entry->name), "parent",
					       json_text_or_null(parent), "image",
					       json_text_or_null(entry->image), "own_bytes",
					       (json_int_t)entry->own_bytes, "total_bytes",
					       (json_int_t)entry->total_bytes, "cpus",
					       (json_int_t)entry->cpus, "memory_bytes",
					       (json_int_t)entry->memory, "disk_bytes",
					       (json_int_t)entry->disk, "status", entry->status,
					       "created", json_time(entry->created_ns)));
}

static size_t next_in_preorder(const struct node *nodes, size_t index)
{
	if (nodes[index].first_child != NONE)
		return nodes[index].first_child;
	while (index != NONE && nodes[index].next_sibling == NONE)
		index = nodes[index].parent;
	return index == NONE ? NONE : nodes[index].next_sibling;
}

static int list(struct client *client, const struct arguments *arguments, struct err *err)
{
	struct catalog catalog;
	int rc = catalog_read(&client->store, "snapshots", &catalog, err);
	struct node *nodes = build_tree(&catalog);
	json_t *array = json_array();
	struct buf table = {0};

	if (!nodes)
		rc = err_sys(err, ENOMEM, "cannot list the snapshots");
	TABLE_ROW(&table, "NAME", "IMAGE", "OWN", "TOTAL", "STATUS", "CREATED");
	for (size_t i = catalog.count; nodes && (i = next_in_preorder(nodes, i)) != NONE;)
		add_row(&catalog, nodes, i, array, &table);
	free(nodes);
	catalog_free(&catalog);
	return print_listing(arguments, rc, array, &table, err);
}

const struct command command_snapshot_ls = {
	.name = "snapshot ls",
	.operands = "",
	.summary = "List snapshots, as a tree",
	.details = "OWN is what a snapshot added; TOTAL counts what it shares with others too.",
	.example = "vmm snapshot ls",
	.options = OPTIONS_JSON,
	.run = list,
};
