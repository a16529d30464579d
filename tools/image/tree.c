#include "tools/image/tree.h"

#include <search.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tools/image/bounds.h"
#include "tools/image/directory.h"

/* An inode. Its names own it together. */
struct node {
	ext2_ino_t ino;
	mode_t type;
	unsigned names;

	/* Of a directory. */
	unsigned depth;
	struct node *parent;
	void *children; /* a tsearch tree of name texts: balanced, whatever the input */
};

struct name {
	struct node *node; /* NULL while a hard link awaits its target */
	char *awaited_target;
	char text[];
};

/* A path being resolved: the directory reached, and the component to be found in it. */
struct walk {
	struct tree *tree;
	struct err *err;
	bool make_parents;
	unsigned hops;
	struct node *directory;
	char component[IMAGE_MAX_NAME_BYTES + 1]; /* empty for the directory itself */
};

static int compare_text(const void *a, const void *b)
{
	return strcmp(a, b);
}

/* A node of a tsearch tree starts with its key. */
static struct name *name_at(const void *search_node)
{
	return CONTAINER_OF(*(char *const *)search_node, struct name, text);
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

/* Finds or makes the name that the walk has reached, and leaves it naming nothing. */
static int claim_name(struct walk *walk, struct name **claimed)
{
	struct name *name = find_name(walk->directory, walk->component);
	size_t size = strlen(walk->component) + 1;

	if (size == 1)
		return err_set(walk->err, EISDIR, "only a directory can have this path");
	if (walk->directory->depth >= IMAGE_MAX_DEPTH)
		return err_set(walk->err, ENAMETOOLONG,
			       "it lies deeper than the limit of %u levels", IMAGE_MAX_DEPTH);
	if (++walk->tree->names_made > IMAGE_MAX_NAMES)
		return err_set(walk->err, EFBIG, "the image exceeds the limit of %u files",
			       IMAGE_MAX_NAMES);
	if (!name) {
		name = calloc(1, sizeof(*name) + size);
		if (!name || !tsearch(memcpy(name->text, walk->component, size),
				      &walk->directory->children, compare_text)) {
			free(name);
			return err_set(walk->err, ENOMEM, "out of memory");
		}
	}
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
		.parent = walk->directory,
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
		return follow_link(walk, node);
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
	if (rc == 0)
		*ino = node->ino;
	return rc;
}

/* Counts one more name for the node at `target`, or sets *node to NULL if there is none. */
static int share_node(struct tree *tree, const char *target, struct node **node, struct err *err)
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
	int rc = share_node(tree, target, &node, err);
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
	if (!node && !(name->awaited_target = strdup(target)))
		return err_set(err, ENOMEM, "out of memory");
	return 0;
}

bool tree_root_has(const struct tree *tree, const char *name)
{
	return find_name(tree->root, name);
}

/* One pass over the names of a directory, in order, which stops at the first failure. */
struct pass {
	struct tree *tree;
	struct err *err;
	const struct node *directory;
	struct directory_plan plan;
	int (*visit)(struct pass *pass, struct name *name);
	int rc;
};

static void visit_in_order(const void *search_node, VISIT order, void *context)
{
	struct pass *pass = context;

	if (pass->rc == 0 && (order == postorder || order == leaf))
		pass->rc = pass->visit(pass, name_at(search_node));
}

static int run_pass(struct pass *pass, int (*visit)(struct pass *pass, struct name *name))
{
	pass->visit = visit;
	twalk_r(pass->directory->children, visit_in_order, pass);
	return pass->rc;
}

static int plan_name(struct pass *pass, struct name *name)
{
	if (!name->node) {
		int rc = share_node(pass->tree, name->awaited_target, &name->node, pass->err);

		if (rc < 0)
			return err_wrap(pass->err, rc, "%s", name->text);
		if (!name->node)
			return err_set(pass->err, ENOENT,
				       "%s is a hard link to %.200s, which is missing", name->text,
				       name->awaited_target);
	}
	directory_plan_add(&pass->plan, name->text, name->node->type);
	return 0;
}

static int write_name(struct pass *pass, struct name *name)
{
	return volume_result(directory_add(pass->tree->volume, pass->directory->ino, name->text,
					   name->node->ino, name->node->type),
			     pass->err);
}

static int write_directory(struct tree *tree, const struct node *directory, struct err *err);

static int write_if_directory(struct pass *pass, struct name *name)
{
	return S_ISDIR(name->node->type) ? write_directory(pass->tree, name->node, pass->err) : 0;
}

static int write_directory(struct tree *tree, const struct node *directory, struct err *err)
{
	struct pass pass = {.tree = tree, .err = err, .directory = directory};
	int rc = run_pass(&pass, plan_name);

	if (rc == 0)
		rc = volume_result(directory_begin(tree->volume, directory->ino,
						   directory->parent->ino, &pass.plan),
				   err);
	if (rc == 0)
		rc = run_pass(&pass, write_name);
	return rc < 0 ? rc : run_pass(&pass, write_if_directory);
}

int tree_write(struct tree *tree, struct err *err)
{
	/* e2fsck counts its absence as damage. */
	if (!tree_root_has(tree, "lost+found")) {
		struct inode_spec spec = {.mode = S_IFDIR | 0700,
					  .mtime = tree->implied_directory.mtime};
		ext2_ino_t ino;
		int rc = tree_add(tree, "lost+found", &spec, &ino, err);

		if (rc < 0)
			return rc;
	}
	return write_directory(tree, tree->root, err);
}

int tree_init(struct tree *tree, struct volume *volume, struct err *err)
{
	struct node *root = malloc(sizeof(*root));

	*tree = (struct tree){
		.volume = volume,
		.root = root,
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
