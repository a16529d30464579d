/* What the probe guest and the floor are started from. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "tools/bench/probe.h"
#include "tools/bench/probe_layout.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"
#include "vmm/client/image.h"
#include "vmm/client/template.h"

static int copy_kernel(struct bench *bench, struct probe *probe, struct err *err)
{
	struct file_path original;
	SCOPED_BUF elf = {0};

	if (install_path("lib/vmm/probe", &original, err) ||
	    install_path("lib/vmm/probe-floor", &probe->floor, err))
		return err_set(err, ESKIPPED, "this build has no probe guest");

	int rc = file_read(AT_FDCWD, original.text, &elf, MIB);
	size_t searched = elf.len - min_u64(elf.len, sizeof(uint32_t));
	uint8_t *note =
		rc ? NULL : memmem(elf.data, searched, PROBE_NOTE_NAME, sizeof(PROBE_NOTE_NAME));

	if (!note)
		return err_sys(err, rc ? rc : ENOEXEC, "cannot use %s", original.text);
	store_le32(note + sizeof(PROBE_NOTE_NAME), (uint32_t)bench->pages);
	snprintf(probe->kernel.text, sizeof(probe->kernel.text), "%.4000s/probe",
		 bench->scratch.text);

	SCOPED_FD copy = open(probe->kernel.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	rc = copy < 0 ? -errno : fd_write_all(copy, elf.data, elf.len);
	return rc ? err_sys(err, rc, "cannot write %s", probe->kernel.text) : 0;
}

/* The machine has its disk as usual, but the probe never reads it. */
static int make_image(struct store *store, struct err *err)
{
	struct image_draft draft;
	int rc = image_draft_begin(store, PROBE_IMAGE, &draft, err);

	if (!rc && ftruncate(draft.fd, PAGE_BYTES))
		rc = err_sys(err, errno, "cannot make the probe's image");
	if (!rc)
		rc = image_publish(store, &draft, PROBE_IMAGE, "", (struct slice){0}, err);
	image_draft_abandon(&draft);
	return rc;
}

int probe_prepare(struct bench *bench, struct probe *probe, struct err *err)
{
	if (bench->pages > PROBE_MAX_PAGES)
		return err_set(err, EINVAL, "the probe dirties at most %d pages (lower --pages)",
			       PROBE_MAX_PAGES);

	int rc = copy_kernel(bench, probe, err);

	return rc ? rc : make_image(&bench->client.store, err);
}

static int load_template(struct bench *bench, const struct probe *probe, struct manifest *manifest,
			 struct err *err)
{
	struct sandbox_options options = {.from = PROBE_IMAGE, .kernel = probe->kernel.text};
	struct template template;

	if (parse_size(bench->memory, &options.memory) || parse_count(bench->cpus, &options.cpus))
		return err_set(err, EINVAL, "--mem needs a size, and --cpus a number");

	int rc = template_choose(&template, &bench->client, &options, err);

	if (!rc)
		rc = store_load(&bench->client.store, template.reference.text, manifest, err);
	template_free(&template);
	return rc;
}

int probe_aim_floor(struct bench *bench, struct probe *probe, struct err *err)
{
	SCOPED_MANIFEST manifest = {0};
	const struct extent_map *map = &manifest.content.map[SPACE_MEMORY];
	struct buf *words = &probe->floor_words;
	int rc = load_template(bench, probe, &manifest, err);

	if (rc)
		return rc;
	buf_printf(words, "%" PRIu64 "%c%" PRIu64 "%c", manifest_bytes(&manifest, SPACE_MEMORY),
		   '\0', bench->pages, '\0');
	for (const struct extent *at = map->extent; at < map->extent + map->count; at++) {
		uint64_t address = at->first * PAGE_BYTES, bytes = at->count * PAGE_BYTES;

		if (!extent_has_data(at) || address + bytes <= PROBE_BASE ||
		    address >= PROBE_PAGES + bench->pages * PAGE_BYTES)
			continue;
		buf_printf(words, "%s/%s%c", bench->client.store.path,
			   store_id_path("layers", manifest.content.layer[at->layer].id, "").text,
			   '\0');
		buf_printf(words, "%" PRIu64 "%c%" PRIu64 "%c%" PRIu64 "%c", address, '\0', bytes,
			   '\0', (uint64_t)(at->file_page * PAGE_BYTES), '\0');
	}
	return words->failed ? err_sys(err, ENOMEM, "cannot start the floor") : 0;
}
