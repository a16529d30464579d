#include "snapshot/view.h"

#include <sys/mman.h>

#include "snapshot/layer.h"
#include "vmm/base/fd.h"

int view_open_missing(const struct store *store, const struct content *held,
		      const struct content *next, struct frame_fds *fds, struct err *err)
{
	for (size_t i = 0; i < next->layer_count; i++) {
		if (content_find_layer(held, next->layer[i].id) >= 0)
			continue;

		int fd = layer_open(store, next->layer[i], err);

		if (fd < 0)
			return fd;
		fds->fd[fds->count++] = fd;
	}
	return 0;
}

static void close_layer(struct view *view, size_t index)
{
	if (view->mapping[index])
		munmap((void *)view->mapping[index], view->content.layer[index].pages * PAGE_BYTES);
	view->mapping[index] = NULL;
	fd_close(&view->fd[index]);
}

int view_switch(struct view *view, struct content *next, struct frame_fds *fds)
{
	const uint8_t *mapping[CONTENT_MAX_LAYERS];
	int fd[CONTENT_MAX_LAYERS];
	size_t missing = 0;

	for (size_t i = 0; i < next->layer_count; i++) {
		int held = content_find_layer(&view->content, next->layer[i].id);

		if (held >= 0 && view->content.layer[held].pages != next->layer[i].pages)
			return -EBADMSG;
		missing += held < 0;
	}
	if (missing != fds->count)
		return -EMFILE; /* the kernel drops what does not fit in the descriptor table */

	const int *fresh = fds->fd;

	for (size_t i = 0; i < next->layer_count; i++) {
		int held = content_find_layer(&view->content, next->layer[i].id);

		fd[i] = held < 0 ? *fresh++ : fd_take(&view->fd[held]);
		mapping[i] = held < 0 ? NULL : view->mapping[held];
		if (held >= 0)
			view->mapping[held] = NULL;
	}
	fds->count = 0;
	view_close(view);
	memcpy(view->fd, fd, next->layer_count * sizeof(fd[0]));
	memcpy(view->mapping, mapping, next->layer_count * sizeof(mapping[0]));
	view->content = *next;
	*next = (struct content){0};
	return 0;
}

int view_open(struct view *view, const struct store *store, const struct content *content,
	      struct err *err)
{
	struct content copy = {0};
	struct frame_fds fds = {0};

	content_clone(&copy, content);

	int rc = view_open_missing(store, &view->content, &copy, &fds, err);

	if (!rc && (rc = content_failed(&copy) ? -ENOMEM : view_switch(view, &copy, &fds)))
		err_sys(err, rc, "cannot open a snapshot's layers");
	frame_fds_close(&fds);
	content_free(&copy);
	return rc;
}

void view_close(struct view *view)
{
	for (size_t i = 0; i < view->content.layer_count; i++)
		close_layer(view, i);
	content_free(&view->content);
}

const uint8_t *view_bytes(struct view *view, const struct extent *extent)
{
	if (!view->mapping[extent->layer]) {
		void *at = mmap(NULL, view->content.layer[extent->layer].pages * PAGE_BYTES,
				PROT_READ, MAP_PRIVATE, view->fd[extent->layer], 0);

		if (at == MAP_FAILED)
			return NULL;
		view->mapping[extent->layer] = at;
	}
	return view->mapping[extent->layer] + extent->file_page * PAGE_BYTES;
}

int view_read(const struct view *view, enum space space, uint64_t page, uint64_t count, uint8_t *to)
{
	for (uint64_t end = page + count; page < end;) {
		struct extent part = extents_at(&view->content.map[space], page, end);
		size_t len = part.count * PAGE_BYTES;
		int rc = 0;

		if (extent_has_data(&part))
			rc = fd_pread_all(view->fd[part.layer], to, len,
					  part.file_page * PAGE_BYTES);
		else
			memset(to, 0, len);
		if (rc)
			return rc;
		to += len;
		page += part.count;
	}
	return 0;
}
