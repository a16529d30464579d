#include "snapshot/chain.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "snapshot/compact.h"
#include "snapshot/layer.h"
#include "snapshot/sandbox_dir.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

/* If checkpoints outrun the background compaction this far, one has to wait for it. */
#define LAYERS_BEFORE_FORCED_COMPACTION (CONTENT_MAX_LAYERS - 40)

void handover_free(struct handover *handover)
{
	buf_free(&handover->manifest);
	frame_fds_close(&handover->fds);
}

static struct store_path top_path(const struct chain *chain, uint64_t id)
{
	return store_id_path(chain->folder.text, id, ".top");
}

static int open_in_store(const struct chain *chain, struct store_path path, int flags,
			 struct err *err)
{
	int fd = openat(chain->store->dir, path.text, flags | O_CLOEXEC, 0600);

	return fd < 0 ? err_sys(err, errno, "cannot open %s/%s", chain->store->path, path.text)
		      : fd;
}

/* Adds the writable descriptor to `fds`, and returns a read-only one. */
static int create_top(const struct chain *chain, uint64_t id, struct frame_fds *fds,
		      struct err *err)
{
	int fd = open_in_store(chain, top_path(chain, id), O_RDWR | O_CREAT | O_EXCL, err);

	if (fd < 0)
		return fd;
	fds->fd[fds->count++] = fd;
	return open_in_store(chain, top_path(chain, id), O_RDONLY, err);
}

static int anchor(const struct chain *chain, uint64_t id, bool replace, struct err *err)
{
	return store_refer(chain->store, store_path(chain->folder.text, SANDBOX_HEAD).text, id,
			   replace, err);
}

static void take_as_head(struct chain *chain, struct manifest *manifest)
{
	chain->has_moved = chain->head.id != 0;
	manifest_free(&chain->head);
	chain->head = *manifest;
	*manifest = (struct manifest){0};
}

static int hand_over(const struct chain *chain, const struct manifest *manifest,
		     struct handover *handover, struct err *err)
{
	manifest_encode_unsummed(manifest, &handover->manifest);
	if (handover->manifest.failed)
		return err_sys(err, ENOMEM, "cannot encode a manifest");
	return view_open_missing(chain->store, &chain->head.content, &manifest->content,
				 &handover->fds, err);
}

int chain_init(struct chain *chain, struct store *store, struct store_path folder,
	       struct manifest *start, uint64_t anchor_id, struct handover *handover,
	       struct err *err)
{
	*chain = (struct chain){.store = store, .folder = folder, .top_id = new_id(), .top_fd = -1};

	int rc = hand_over(chain, start, handover, err);

	take_as_head(chain, start);
	chain->disk_bytes = manifest_bytes(&chain->head, SPACE_DISK);
	if (!rc)
		rc = anchor(chain, anchor_id, false, err);
	if (rc)
		return rc;
	chain->top_fd = create_top(chain, chain->top_id, &handover->fds, err);
	return chain->top_fd < 0 ? chain->top_fd : 0;
}

void chain_fini(struct chain *chain)
{
	manifest_free(&chain->head);
	content_free(&chain->uncompacted);
	fd_close(&chain->top_fd);
}

uint64_t chain_unsealed_bytes(const struct chain *chain)
{
	const uint64_t ids[] = {chain->top_id, chain->memory_layer_id};
	uint64_t bytes = 0;
	struct stat status;

	for (size_t i = 0; i < ARRAY_LEN(ids); i++)
		if (ids[i] && !fstatat(chain->store->dir, top_path(chain, ids[i]).text, &status, 0))
			bytes += (uint64_t)status.st_blocks * 512;
	return bytes;
}

void chain_compaction_started(struct chain *chain)
{
	content_free(&chain->uncompacted);
	content_clone(&chain->uncompacted, &chain->head.content);
	chain->compacting_id = content_failed(&chain->uncompacted) ? 0 : chain->head.id;
	chain->compacted = false;
}

void chain_compaction_ended(struct chain *chain)
{
	chain->compacted = chain->compacting_id != 0;
}

int chain_begin_checkpoint(struct chain *chain, struct err *err)
{
	if (chain->head.content.layer_count > LAYERS_BEFORE_FORCED_COMPACTION) {
		int rc = snapshot_compact(chain->store, chain->head.id, err);

		if (rc)
			return rc;
	}
	chain->memory_layer_id = new_id();
	/* In the sandbox's folder, where collection leaves it alone however long it waits. */
	return open_in_store(chain, top_path(chain, chain->memory_layer_id),
			     O_RDWR | O_CREAT | O_EXCL, err);
}

static bool load_same_shape(const struct chain *chain, uint64_t id, struct manifest *manifest)
{
	struct err ignored;

	return !store_load(chain->store, store_id_path("manifests", id, "").text, manifest,
			   &ignored) &&
	       manifest_bytes(manifest, SPACE_MEMORY) ==
		       manifest_bytes(&chain->head, SPACE_MEMORY) &&
	       manifest_bytes(manifest, SPACE_DISK) == manifest_bytes(&chain->head, SPACE_DISK);
}

/* A guest that has only just booted has no stored head, and a compaction always makes a layer. */
static bool head_is_current(const struct chain *chain)
{
	SCOPED_BUF stored = {0};

	return !chain->head.machine.len ||
	       (!chain->compacted &&
		!file_read(chain->store->dir, store_id_path("manifests", chain->head.id, "").text,
			   &stored, MANIFEST_MAX_BYTES) &&
		manifest_has_layers_of(buf_slice(&stored), &chain->head.content));
}

/* Lets `content` share the result of an ancestor's compaction, unless that would add layers. */
static void take_up_compaction(const struct chain *chain, struct content *content)
{
	SCOPED_MANIFEST compacted = {0};
	struct content rebased = {0};

	if (!chain->compacted || chain->compacting_id == chain->head.id ||
	    !load_same_shape(chain, chain->compacting_id, &compacted))
		return;
	content_rebase(&rebased, content, &chain->uncompacted, &compacted.content);
	if (content_failed(&rebased) || rebased.layer_count > content->layer_count) {
		content_free(&rebased);
		return;
	}
	content_free(content);
	*content = rebased;
}

static int apply_changes(struct manifest *next, const struct content *parent,
			 const struct changes *changes, const struct layer *sealed, struct err *err)
{
	for (int space = 0; space < SPACE_WRITABLE_COUNT; space++) {
		const struct extent_map *map = &changes->map[space];
		int rc = content_apply(&next->content, space, parent, map, sealed[space]);

		if (rc)
			return err_sys(err, rc, "cannot use the monitor's list of changed pages");
		next->sealed_bytes += extents_data_pages(map) * PAGE_BYTES;
	}
	content_copy(&next->content, SPACE_ATTACHED, parent, parent->map[SPACE_ATTACHED].pages);
	return content_failed(&next->content) ? err_sys(err, ENOMEM, "cannot make a manifest") : 0;
}

/* Builds on the head as the store has it now: its old layers may have been collected. */
static int apply_to_stored_head(const struct chain *chain, struct manifest *next,
				const struct changes *changes, const struct layer *sealed,
				struct err *err)
{
	SCOPED_MANIFEST stored = {0};

	if (!load_same_shape(chain, chain->head.id, &stored))
		return err_set(err, EBADMSG, "the snapshot that this sandbox stands on is damaged");
	take_up_compaction(chain, &stored.content);
	return apply_changes(next, &stored.content, changes, sealed, err);
}

/* Moves the memory's file into the store, and learns the sizes of the new layers. */
static int seal_layers(const struct chain *chain, bool top_sealed, struct layer *sealed,
		       struct err *err)
{
	struct store_path memory_layer = store_id_path("layers", chain->memory_layer_id, "");
	int dir = chain->store->dir;

	if (renameat(dir, top_path(chain, chain->memory_layer_id).text, dir, memory_layer.text))
		return err_sys(err, errno, "cannot add a layer to %s", chain->store->path);

	SCOPED_FD memory_fd = open_in_store(chain, memory_layer, O_RDONLY, err);
	int rc = memory_fd < 0 ? memory_fd : layer_seal(memory_fd, &sealed[SPACE_MEMORY], err);

	return !rc && top_sealed ? layer_seal(chain->top_fd, &sealed[SPACE_DISK], err) : rc;
}

static int compose(const struct chain *chain, struct manifest *next, const struct changes *changes,
		   struct err *err)
{
	struct layer sealed[] = {[SPACE_MEMORY] = {.id = chain->memory_layer_id},
				 [SPACE_DISK] = {.id = chain->top_id}};

	if (changes->map[SPACE_MEMORY].pages != chain->head.content.map[SPACE_MEMORY].pages ||
	    changes->map[SPACE_DISK].pages != chain->disk_bytes / PAGE_BYTES)
		return err_set(err, EBADMSG,
			       "the monitor's list of changed pages has the wrong size");

	int rc = seal_layers(chain, changes->top_sealed, sealed, err);

	if (rc)
		return rc;
	return head_is_current(chain)
		       ? apply_changes(next, &chain->head.content, changes, sealed, err)
		       : apply_to_stored_head(chain, next, changes, sealed, err);
}

/* The reference is the last step that can be seen, and is taken back if the head cannot follow. */
static int add_to_store(struct chain *chain, struct manifest *next, const char *reference,
			struct handover *handover, struct err *err)
{
	struct store *store = chain->store;
	int rc = store_add(store, next, &handover->manifest, err);

	if (rc)
		return rc;
	if (reference)
		rc = store_refer(store, reference, next->id, false, err);
	if (!rc && (rc = anchor(chain, next->id, true, err)) && reference)
		unlinkat(store->dir, reference, 0);
	if (rc)
		unlinkat(store->dir, store_id_path("manifests", next->id, "").text, 0);
	return rc;
}

int chain_publish(struct chain *chain, struct manifest *next, const struct changes *changes,
		  const char *reference, struct handover *handover, struct err *err)
{
	struct store_path top = top_path(chain, chain->top_id);
	struct store_path sealed_top = store_id_path("layers", chain->top_id, "");
	uint64_t new_top_id = changes->top_sealed ? new_id() : 0;
	int dir = chain->store->dir;
	SCOPED_FD new_top = -1;
	int rc = compose(chain, next, changes, err);

	/* Linked, not moved, so that giving up needs no step that could fail. */
	if (!rc && new_top_id && linkat(dir, top.text, dir, sealed_top.text, 0))
		rc = err_sys(err, errno, "cannot add a layer to %s", chain->store->path);
	if (!rc)
		rc = view_open_missing(chain->store, &chain->head.content, &next->content,
				       &handover->fds, err);
	if (!rc && new_top_id && (new_top = create_top(chain, new_top_id, &handover->fds, err)) < 0)
		rc = new_top;
	if (!rc)
		rc = add_to_store(chain, next, reference, handover, err);
	if (new_top_id)
		unlinkat(dir, rc ? top_path(chain, new_top_id).text : top.text, 0);
	if (rc) {
		layer_remove(chain->store, chain->top_id);
		handover_free(handover);
		return rc;
	}
	if (new_top_id) {
		fd_close(&chain->top_fd);
		chain->top_fd = fd_take(&new_top);
		chain->top_id = new_top_id;
	}
	if (chain->compacted)
		chain->compacting_id = chain->compacted = 0;
	chain->memory_layer_id = 0;
	take_as_head(chain, next);
	return 0;
}

void chain_abort_checkpoint(struct chain *chain, bool top_sealed, struct frame_fds *fds)
{
	struct err ignored; /* live_abort reports a top that is missing */
	int top = top_sealed
			  ? open_in_store(chain, top_path(chain, chain->top_id), O_RDWR, &ignored)
			  : -1;

	unlinkat(chain->store->dir, top_path(chain, chain->memory_layer_id).text, 0);
	layer_remove(chain->store, chain->memory_layer_id);
	if (top >= 0)
		fds->fd[fds->count++] = top;
}

int chain_prepare_rollback(struct chain *chain, const struct manifest *target,
			   struct handover *handover, struct err *err)
{
	const struct manifest *head = &chain->head;

	if (target->tree != head->tree || target->cpus != head->cpus || !target->machine.len ||
	    manifest_bytes(target, SPACE_MEMORY) != manifest_bytes(head, SPACE_MEMORY) ||
	    !attachments_equal(buf_slice(&target->attachments), buf_slice(&head->attachments)))
		return err_set(
			err, EINVAL,
			"it is not in this sandbox's tree (start a sandbox from it with: vmm "
			"create %s)",
			target->name[0] ? target->name : "SNAPSHOT");
	if (manifest_bytes(target, SPACE_DISK) > chain->disk_bytes)
		return err_set(err, EINVAL,
			       "it has a disk of %s (grow this one first, with vmm update --disk)",
			       format_size(manifest_bytes(target, SPACE_DISK)).text);
	/* The other half checks none of the layers that it has open already. */
	for (size_t i = 0; i < target->content.layer_count; i++) {
		int held = content_find_layer(&head->content, target->content.layer[i].id);

		if (held >= 0 && head->content.layer[held].pages != target->content.layer[i].pages)
			return err_set(err, EBADMSG, "it is damaged: a layer has the wrong size");
	}
	return hand_over(chain, target, handover, err);
}

int chain_finish_rollback(struct chain *chain, struct manifest *target, struct err *err)
{
	bool moved = target->id != chain->head.id;

	take_as_head(chain, target);
	return moved ? anchor(chain, chain->head.id, true, err) : 0;
}
