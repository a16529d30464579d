/* The passes over a whole tree: resolving early hard links, and writing the directories. */
#include <search.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tools/image/directory.h"
#include "tools/image/tree_nodes.h"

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

static int resolve_links(struct tree *tree, const struct node *directory, struct err *err);

static int resolve_name(struct pass *pass, struct name *name)
{
	if (name->node)
		return name->node->children && name->layer == pass->tree->layer
			       ? resolve_links(pass->tree, name->node, pass->err)
			       : 0;

	int rc = tree_share_node(pass->tree, name->awaited_target, &name->node, pass->err);
	if (rc < 0)
		return err_wrap(pass->err, rc, "%s", name->text);
	if (!name->node)
		return err_set(pass->err, ENOENT, "%s is a hard link to %.200s, which is missing",
			       name->text, name->awaited_target);
	free(name->awaited_target);
	name->awaited_target = NULL;
	return 0;
}

static int resolve_links(struct tree *tree, const struct node *directory, struct err *err)
{
	return run_pass(&(struct pass){.tree = tree, .err = err, .directory = directory},
			resolve_name);
}

int tree_end_layer(struct tree *tree, struct err *err)
{
	int rc = tree->has_early_links ? resolve_links(tree, tree->root, err) : 0;

	tree->has_early_links = false;
	tree->layer++;
	return rc;
}

static int plan_name(struct pass *pass, struct name *name)
{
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
	return tree_end_layer(tree, err) ?: write_directory(tree, tree->root, err);
}
