#include "tools/image/tree.h"

#include <search.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tools/image/bounds.h"
#include "tools/image/tree_nodes.h"
#include "vmm/base/buf.h"

/* A path being resolved: the directory reached, and the component to be found in it. */
struct walk {
	struct tree *tree;
	struct err *err;
	bool make_parents, lower_links_only;
	unsigned hops;
	struct node *directory;
	char component[IMAGE_MAX_NAME_BYTES + 1]; /* empty for the directory itself */
};

static int compare_text(const void *a, const void *b)
{
	return strcmp(a, b);
}

static struct name *find_name(const struct node *directory, const char *text)
{
	void *found = tfind(text, &directory->children, compare_text);

	return found ? name_at(found) : NULL;
}

static errcode_t clear_name(struct volume *volume, struct name *name);

/* Drops one of a node's names. With no `volume`, only memory is freed. */
static errcode_t release_node(struct volume *volume, struct node *node)
{
	errcode_t code = 0;

	if (--node->names > 0)
		return volume ? inode_set_links(volume, node->ino, node->names) : 0;
	while (node->children) {
		struct name *child = name_at(node->children);

		tdelete(child->text, &node->children, compare_text);
		code = clear_name(code ? NULL : volume, child) ?: code;
		free(child);
	}
	if (volume && !code)
		code = inode_free(volume, node->ino);
	free(node);
	return code;
}

static errcode_t clear_name(struct volume *volume, struct name *name)
{
	struct node *node = name->node;

	free(name->awaited_target);
	name->awaited_target = NULL;
	name->node = NULL;
	return node ? release_node(volume, node) : 0;
}

static int count_name(struct tree *tree, struct err *err)
{
	if (++tree->names_made > IMAGE_MAX_NAMES)
		return err_set(err, EFBIG, "the image exceeds the limit of %u files",
			       IMAGE_MAX_NAMES);
	return 0;
}

/* Marks a directory and those above it as holding something of the current layer. */
static void mark_in_use(const struct tree *tree, const struct node *directory)
{
	for (; directory->name && directory->name->layer != tree->layer;
	     directory = directory->parent)
		directory->name->layer = tree->layer;
}

static int admit_name(struct walk *walk)
{
	if (!walk->component[0])
		return err_set(walk->err, EISDIR, "only a directory can have this path");
	if (walk->directory->depth >= IMAGE_MAX_DEPTH)
		return err_set(walk->err, ENAMETOOLONG,
			       "it lies deeper than the limit of %u levels", IMAGE_MAX_DEPTH);
	return count_name(walk->tree, walk->err);
}

/* Finds or makes the name that the walk has reached, and leaves it naming nothing. */
static int claim_name(struct walk *walk, struct name **claimed)
{
	struct name *name = find_name(walk->directory, walk->component);
	size_t size = strlen(walk->component) + 1;
	int rc = admit_name(walk);

	if (rc < 0)
		return rc;
	if (!name) {
		name = calloc(1, sizeof(*name) + size);
		if (!name || !tsearch(memcpy(name->text, walk->component, size),
				      &walk->directory->children, compare_text)) {
			free(name);
			err_format(walk->err, 0, "out of memory");
			return -ENOMEM;
		}
	}
	name->layer = walk->tree->layer;
	mark_in_use(walk->tree, walk->directory);
	*claimed = name;
	return volume_result(clear_name(walk->tree->volume, name), walk->err);
}

static int make_node(struct walk *walk, const struct inode_spec *spec, struct node **made)
{
	struct name *name;
	int rc = claim_name(walk, &name);

	if (rc < 0)
		return rc;
	*made = name->node = malloc(sizeof(struct node));
	if (!name->node)
		return err_set(walk->err, ENOMEM, "out of memory");
	*name->node = (struct node){
		.type = spec->mode & S_IFMT,
		.names = 1,
		.depth = walk->directory->depth + 1,
		.cleared_in = walk->tree->layer,
		.parent = walk->directory,
		.name = name,
	};
	return volume_result(inode_create(walk->tree->volume, spec, &name->node->ino), walk->err);
}

static int walk_path(struct walk *walk, const char *path, bool in_link);
static int enter_component(struct walk *walk, bool in_link);

static int follow_link(struct walk *walk, const struct node *link)
{
	char target[BLOCK_BYTES];

	if (++walk->hops > IMAGE_MAX_LINK_HOPS)
		return err_set(walk->err, ELOOP, "its path runs into a loop of symbolic links");
	int rc = volume_result(inode_read_target(walk->tree->volume, link->ino, target), walk->err);
	if (rc == 0)
		rc = walk_path(walk, target, true);
	return rc < 0 ? rc : enter_component(walk, true);
}

/* Moves the walk into its component. -ENOENT, with no message, if that is not to be made. */
static int enter_component(struct walk *walk, bool in_link)
{
	if (!walk->component[0])
		return 0;

	const struct name *name = find_name(walk->directory, walk->component);
	struct node *node = name ? name->node : NULL;

	if (node && S_ISLNK(node->type))
		return walk->lower_links_only && name->layer == walk->tree->layer
			       ? -ENOENT
			       : follow_link(walk, node);
	if (!node || !S_ISDIR(node->type)) {
		if (!walk->make_parents)
			return -ENOENT;
		/* An entry may replace a file that it names, but not one that a link leads to. */
		if (name && in_link)
			return err_set(walk->err, ENOTDIR,
				       "a symbolic link in its path does not lead to a directory");
		int rc = make_node(walk, &walk->tree->implied_directory, &node);
		if (rc < 0)
			return rc;
	}
	walk->directory = node;
	walk->component[0] = '\0';
	return 0;
}

/* Enters every component of `path` but the last. */
static int walk_path(struct walk *walk, const char *path, bool in_link)
{
	if (path[0] == '/')
		walk->directory = walk->tree->root;
	walk->component[0] = '\0';

	for (path += strspn(path, "/"); *path; path += strspn(path, "/")) {
		size_t len = strcspn(path, "/");

		if (len > IMAGE_MAX_NAME_BYTES)
			return err_set(walk->err, ENAMETOOLONG,
				       "a name in its path exceeds the limit of %u bytes",
				       IMAGE_MAX_NAME_BYTES);
		int rc = enter_component(walk, in_link);
		if (rc < 0)
			return rc;
		if (len == 2 && path[0] == '.' && path[1] == '.')
			walk->directory = walk->directory->parent;
		else if (len != 1 || path[0] != '.')
			*(char *)mempcpy(walk->component, path, len) = '\0';
		path += len;
	}
	return 0;
}

static int walk_from_root(struct walk *walk, const char *path)
{
	walk->directory = walk->tree->root;
	return walk_path(walk, path, false);
}

static struct node *node_reached(const struct walk *walk)
{
	if (!walk->component[0])
		return walk->directory;

	const struct name *name = find_name(walk->directory, walk->component);
	return name ? name->node : NULL;
}

int tree_add(struct tree *tree, const char *path, const struct inode_spec *spec, ext2_ino_t *ino,
	     struct err *err)
{
	struct walk walk = {.tree = tree, .err = err, .make_parents = true};
	int rc = walk_from_root(&walk, path);

	if (rc < 0)
		return rc;

	struct node *node = node_reached(&walk);
	if (node && S_ISDIR(node->type) && S_ISDIR(spec->mode))
		rc = volume_result(inode_reset(tree->volume, node->ino, spec), err);
	else
		rc = make_node(&walk, spec, &node);
	if (rc < 0)
		return rc;
	node->described_in = tree->layer;
	mark_in_use(tree, node);
	*ino = node->ino;
	return 0;
}

int tree_share_node(struct tree *tree, const char *target, struct node **node, struct err *err)
{
	struct walk walk = {.tree = tree, .err = err};

	*node = NULL;
	for (unsigned hops = 0; target && hops < IMAGE_MAX_LINK_HOPS; hops++) {
		int rc = walk_from_root(&walk, target);
		if (rc < 0)
			return rc == -ENOENT ? 0 : rc;

		const struct name *name = find_name(walk.directory, walk.component);
		target = name ? name->awaited_target : NULL;
	}

	struct node *found = node_reached(&walk);
	if (!found)
		return 0;
	if (S_ISDIR(found->type))
		return err_set(err, EPERM, "it is a hard link to a directory");
	if (found->names >= IMAGE_MAX_HARD_LINKS)
		return err_set(err, EMLINK, "it exceeds the limit of %u hard links to one file",
			       IMAGE_MAX_HARD_LINKS);
	int rc = volume_result(inode_set_links(tree->volume, found->ino, found->names + 1), err);
	if (rc == 0) {
		found->names++;
		*node = found;
	}
	return rc;
}

int tree_add_hard_link(struct tree *tree, const char *path, const char *target, struct err *err)
{
	struct walk walk = {.tree = tree, .err = err, .make_parents = true};
	struct node *node;
	struct name *name;

	/* First, because the link may replace its own target, or a directory that holds it. */
	int rc = tree_share_node(tree, target, &node, err);
	if (rc == 0)
		rc = walk_from_root(&walk, path);
	if (rc == 0)
		rc = claim_name(&walk, &name);
	if (rc != 0) {
		if (node)
			release_node(NULL, node);
		return rc;
	}
	name->node = node;
	tree->has_early_links |= !node;
	if (!node && !(name->awaited_target = strdup(target)))
		return err_set(err, ENOMEM, "out of memory");
	return 0;
}

static void collect_name(const void *search_node, VISIT order, void *list)
{
	struct name *name = name_at(search_node);

	if (order == postorder || order == leaf)
		buf_append(list, (const void *)&name, sizeof(struct name *));
}

static errcode_t hide_name(struct tree *tree, struct node *directory, struct name *name);

static errcode_t hide_children(struct tree *tree, struct node *directory)
{
	SCOPED_BUF list = {0};

	if (directory->cleared_in == tree->layer)
		return 0;
	directory->cleared_in = tree->layer;
	/* A tsearch tree cannot change while it is walked. */
	twalk_r(directory->children, collect_name, &list);

	struct name **names = (struct name **)list.data;
	errcode_t code = list.failed ? ENOMEM : 0;
	for (size_t i = 0; !code && i < list.len / sizeof(struct name *); i++)
		code = hide_name(tree, directory, names[i]);
	return code;
}

/* Leaves what there would be if the whiteout had come first in its layer. */
static errcode_t hide_name(struct tree *tree, struct node *directory, struct name *name)
{
	struct node *node = name->node;
	errcode_t code = 0;

	if (name->layer != tree->layer) {
		tdelete(name->text, &directory->children, compare_text);
		code = clear_name(tree->volume, name);
		free(name);
		return code;
	}
	if (!node || !S_ISDIR(node->type))
		return 0;
	if (node->described_in != tree->layer)
		code = inode_reset(tree->volume, node->ino, &tree->implied_directory);
	return code ?: hide_children(tree, node);
}

int tree_hide_lower(struct tree *tree, const char *path, struct err *err)
{
	struct walk walk = {.tree = tree, .err = err, .lower_links_only = true};
	int rc = count_name(tree, err) ?: walk_from_root(&walk, path);

	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	if (!walk.component[0])
		return volume_result(hide_children(tree, walk.directory), err);

	struct name *name = find_name(walk.directory, walk.component);
	return name ? volume_result(hide_name(tree, walk.directory, name), err) : 0;
}

bool tree_root_has(const struct tree *tree, const char *name)
{
	return find_name(tree->root, name);
}

int tree_init(struct tree *tree, struct volume *volume, struct err *err)
{
	struct node *root = malloc(sizeof(*root));

	*tree = (struct tree){
		.volume = volume,
		.root = root,
		.layer = 1,
		.implied_directory = {.mode = S_IFDIR | 0755, .mtime.tv_sec = time(NULL)},
	};
	if (!root)
		return err_set(err, ENOMEM, "out of memory");
	*root = (struct node){.ino = EXT2_ROOT_INO, .type = S_IFDIR, .names = 1, .parent = root};
	return volume_result(inode_reset(volume, EXT2_ROOT_INO, &tree->implied_directory), err);
}

void tree_fini(struct tree *tree)
{
	if (tree->root)
		release_node(NULL, tree->root);
	tree->root = NULL;
}
